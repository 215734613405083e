"""One bank of skills, out of the store."""

import json
import sys
from collections.abc import Mapping
from pathlib import Path

from envrig.core import Skill
from envrig.params.arms import RESHAPED
from envrig.results.banks.bank import write_bank
from envrig.results.banks.files import SKILL_FILE
from envrig.results.store.query import open_store
from envrig.utils.errors import EnvrigError

_BANKED = "SELECT *, if(seed IS NULL, 'logs', arm) AS bank FROM skills"
_BANK = f"""SELECT skill_id, coalesce(title, ''), coalesce(when_to_use, ''), coalesce(content, ''), kind, data, support,
    (SELECT list(episode_id ORDER BY episode_id) FROM episode_skills e
    WHERE e.skill_id = s.skill_id AND relation = 'source')
FROM ({_BANKED}) s WHERE bank = ? AND seed IS NOT DISTINCT FROM ?
QUALIFY round IS NOT DISTINCT FROM max(round) OVER () ORDER BY support DESC, title, skill_id"""
_WRAPPERS_BEHIND = """SELECT DISTINCT wrapper_id FROM episodes JOIN episode_skills USING (episode_id)
WHERE relation = 'source' AND list_contains(?::VARCHAR[], wrapper_id) AND list_contains(?::VARCHAR[], skill_id)
ORDER BY ALL"""


def stored_bank(store_path: Path, arm: str | None = None, seed: int | None = None) -> dict[str, Skill]:
    """The last round's bank of one arm and seed, by id. Imported skills are the arm `logs`."""
    chosen = _choice(store_path, arm, seed)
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
    bank = stored_bank(store_path, arm, seed)
    _refuse_rejected_sources(store_path, bank, decisions or {}, barred or {})
    names = write_bank(folder, bank, source=("skills", str(store_path.resolve()), _choice(store_path, arm, seed)))
    if others := {file.parent.name for file in folder.glob(f"*/{SKILL_FILE}")}.difference(names):
        print(f"envrig: {folder} also holds {len(others)} other skills, which were left alone.", file=sys.stderr)
    return len(names)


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


def _choice(store_path: Path, arm: str | None, seed: int | None) -> tuple[str, int | None]:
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
