"""Skills, wrappers and predictions out of a store."""

import json
import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from envrig.agents.llm import PROMPT_PER_SKILLS
from envrig.core import Contract, Skill, Wrapper
from envrig.method.rows import Round
from envrig.models.chat import characters_for
from envrig.params.arms import RESHAPED
from envrig.results.banks import SKILL_FILE, BankSettings, write_bank
from envrig.results.store.query import open_store, query_store
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import Secrets
from envrig.utils.outputs import write_folder

logger = logging.getLogger(__name__)

_BANKED = "SELECT *, if(seed IS NULL, 'logs', arm) AS bank FROM skills"
_BANK = f"""SELECT skill_id, coalesce(title, ''), coalesce(when_to_use, ''), coalesce(content, ''), kind, data, support,
    (SELECT list(episode_id ORDER BY episode_id) FROM episode_skills e
    WHERE e.skill_id = s.skill_id AND relation = 'source')
FROM ({_BANKED}) s WHERE bank = ? AND seed IS NOT DISTINCT FROM ?
QUALIFY round IS NOT DISTINCT FROM max(round) OVER () ORDER BY support DESC, title, skill_id"""
_RUN = """SELECT (SELECT any_value(params) FROM runs), EXISTS (
    FROM steps JOIN episodes USING (episode_id) WHERE round NOTNULL AND tool = 'say' AND message = (arguments->>'text')
), (SELECT list(DISTINCT goal) FROM tasks)"""
_WRAPPERS_BEHIND = """SELECT DISTINCT wrapper_id FROM episodes JOIN episode_skills USING (episode_id)
WHERE relation = 'source' AND list_contains(?::VARCHAR[], wrapper_id) AND list_contains(?::VARCHAR[], skill_id)
ORDER BY ALL"""
# Those without an arm were imported, or are guards. Other arms' wrappers are only there to be compared with.
_WRAPPERS = f"""SELECT wrapper_id, seed, round, status, review, direction, json_object(
    'task_id', task_id, 'weakness', weakness, 'expected', expected, 'layers', layers, 'measure', measure
) FROM wrappers WHERE arm IS NULL OR arm = '{RESHAPED}' ORDER BY task_id, wrapper_id"""
_PREDICTIONS = """SELECT format('{}-seed{}-round{}.jsonl', arm, seed, round),
    list(details->'prediction' ORDER BY task_id)
FROM episodes WHERE stage = 'evaluate' AND (details->'prediction') NOTNULL GROUP BY ALL ORDER BY ALL"""


def stored_bank(store_path: Path, arm: str | None = None, seed: int | None = None) -> dict[str, Skill]:
    """The last round's bank of one arm and seed, by id. Imported skills are the arm `logs`."""
    chosen = _choose_bank(store_path, arm, seed)
    with open_store(store_path) as store:
        rows = store.execute(_BANK, chosen).fetchall()
    return {
        skill_id: Skill(title, when, content, kind, json.loads(data or "{}"), support, tuple(sources or ()))
        for skill_id, title, when, content, kind, data, support, sources in rows
    }


def write_skills(
    store_path: Path,
    folder: Path,
    arm: str | None = None,
    seed: int | None = None,
    decisions: Mapping[str, str] | None = None,
    barred: Mapping[str, str] | None = None,
) -> int:
    """`decisions` are reviews by wrapper's id, and `barred` has the rejected wrapper of each of their episodes."""
    chosen = _choose_bank(store_path, arm, seed)
    bank = stored_bank(store_path, *chosen)
    _refuse_rejected_sources(store_path, bank, decisions or {}, barred or {})
    settings = None if chosen[1] is None else _settings_of_run(store_path)
    names = write_bank(folder, bank, ("skills", str(store_path.resolve()), chosen), settings)
    if others := {file.parent.name for file in folder.glob(f"*/{SKILL_FILE}")}.difference(names):
        logger.info("%s also holds %d other skills, which were left alone.", folder, len(others))
    return len(names)


def _settings_of_run(store_path: Path) -> BankSettings | None:
    with open_store(store_path) as store:
        [(recorded, has_user, goals)] = store.execute(_RUN).fetchall()
    if "retrieval" not in (params := json.loads(recorded or "{}")):
        return None
    context_tokens = (params["llm"] | params["agent"]["llm"])["context_tokens"]
    return BankSettings(
        retrieval={"whole_bank_tokens": 0} | params["retrieval"],  # release 0.1 gave no bank whole
        embedding=params["embedding"],
        max_characters=characters_for(context_tokens) // PROMPT_PER_SKILLS
        if params["agent"]["kind"] == "llm"
        else None,
        has_user=has_user,
        goal=goals[0] if goals and len(goals) == 1 else None,
    )


def _refuse_rejected_sources(
    store_path: Path, bank: Mapping[str, Skill], decisions: Mapping[str, str], barred: Mapping[str, str]
) -> None:
    rejected = [wrapper_id for wrapper_id, decision in decisions.items() if decision == "rejected"]
    with open_store(store_path) as store:
        found = store.execute(_WRAPPERS_BEHIND, [rejected, list(bank)]).fetchall()
    # A start bank's skills may cite episodes that the store no longer has.
    found += [(barred[source],) for skill in bank.values() for source in skill.sources if source in barred]
    if found:
        raise EnvrigError(
            f"the bank was mined from the wrapper {found[0][0]}, which has been rejected since. "
            "Mine it again with `envrig run`, and from no start bank that holds those skills."
        )


def _choose_bank(store_path: Path, arm: str | None, seed: int | None) -> tuple[str, int | None]:
    with open_store(store_path) as store:
        banks = store.execute(f"SELECT DISTINCT bank, seed FROM ({_BANKED}) ORDER BY ALL").fetchall()
    if not banks:
        raise EnvrigError(f"{store_path} holds no skills. Mine some with `envrig run` or `envrig diagnose`.")
    for wanted in [arm] if arm else [RESHAPED, "logs"]:
        for bank in banks:
            if bank[0] == wanted and seed in (None, bank[1]):
                return bank[0], bank[1]
    choices = "; ".join(f"--arm {name}{'' if number is None else f' --seed {number}'}" for name, number in banks)
    raise EnvrigError(f"the store has no such bank of skills. Choose from: {choices}.")


def stored_wrappers(
    store: Path,
    statuses: Collection[str],
    decisions: Mapping[str, str],
    at: Round | None = None,
    review_required: bool = False,
) -> dict[str, Wrapper]:
    """By id, those with one of these statuses that reviews allow. `decisions` may be newer than the store."""
    allowed = ["approved"] if review_required else ["approved", None]
    return {
        key: _marked(Wrapper(**json.loads(text)), direction)
        for key, seed, number, status, review, direction, text in query_store(store, _WRAPPERS).rows
        if status in statuses and at in (None, Round(seed, number)) and decisions.get(key, review) in allowed
    }


def _marked(wrapper: Wrapper, direction: str | None) -> Wrapper:
    """A drill for a named weakness may hinder the agent, unless all that it has are rules."""
    only_rules = all(each.is_rule for each in wrapper.layers if isinstance(each, Contract))
    return wrapper.model_copy(update={"harder": direction == "harder" or (direction == "drill" and not only_rules)})


def write_wrappers(store: Path, folder: Path, decisions: Mapping[str, str]) -> int:
    found = stored_wrappers(store, ["accepted", "imported", "flagged"], decisions)
    files = {
        folder / f"{Path(wrapper_id).name}.json": wrapper.model_dump_json(indent=2, exclude_none=True) + "\n"
        for wrapper_id, wrapper in found.items()
    }
    return write_folder(folder, files, source=("wrappers", str(store.resolve())))


def write_predictions(store: Path, folder: Path) -> list[Path]:
    """What a bridge has put under `prediction` in its verdicts: a file for each arm, seed and round."""
    if not (files := query_store(store, _PREDICTIONS).rows):
        raise EnvrigError(f"no scored episode in {store} has a prediction. Only some bridges make them.")
    # As bytes, which are not masked again: what merely looks like a key has to stay in a patch.
    files = Secrets(files, by_context=False).hide(files)
    texts = {folder / name: "".join(f"{line}\n" for line in lines).encode() for name, lines in files}
    write_folder(folder, texts, source=("predictions", str(store.resolve())))
    return list(texts)
