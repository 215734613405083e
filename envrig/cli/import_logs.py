"""`envrig import`."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from envrig.logs.importing.importer import import_logs
from envrig.logs.importing.result import MAX_PROBLEMS_SHOWN, ImportResult
from envrig.results.store.imports import forget_imports, imports_folder
from envrig.utils.errors import EnvrigError
from envrig.utils.texts import printable

logger = logging.getLogger(__name__)


def import_files(
    paths: Sequence[Path], store: Path, verdicts: Path | None = None, success_at: float | None = None
) -> bool:
    """Whether everything could be read."""
    result = import_logs(paths, store, verdicts, success_at)
    _show_problems(result.problems, result.problem_count)
    _show_problems(result.verdict_problems[:MAX_PROBLEMS_SHOWN], len(result.verdict_problems))
    _show_ignored(result.ignored_files)
    if result.saved:
        print(printable(f"Added {', '.join(f'{count} {kind}' for kind, count in result.added.items())} to {store}."))
    else:
        logger.error("nothing was imported.")
    if verdicts:
        print(printable(f"Took {result.verdicts_taken} verdicts from {verdicts}."))
    _show_outcomes(result)
    _show_decisions(result)
    for row in sorted(result.flagged.values(), key=lambda row: (row.task_id, row.wrapper_id)):
        print(printable(f"flagged {row.wrapper_id} on {row.task_id}: {row.reason}"))
    return result.ok


def forget_all(store: Path) -> None:
    if not (store.exists() or imports_folder(store).exists()):
        raise EnvrigError(f"there is no store at {store}. Name one with --store.")
    forget_imports(store)
    print(printable(f"Took all imports, their verdicts and the diagnosis out of {store}."))


def _show_problems(first: Sequence[str], count: int) -> None:
    for problem in first:
        logger.error("skipped %s", problem)
    if count > len(first):
        logger.error("skipped %d more", count - len(first))


def _show_ignored(files: Mapping[Path, str]) -> None:
    for why in dict.fromkeys(files.values()):
        counts = Counter(file.name for file in files if files[file] == why)
        names = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counts.most_common())
        logger.info("Ignored %d files that %s: %s", counts.total(), why, names)


def _show_outcomes(result: ImportResult) -> None:
    sentences = []
    if result.outcomes:
        counts = ", ".join(f"{result.outcomes[name]} {name}" for name in ("success", "failure", "error", "unknown"))
        sentences.append(f"Their outcomes: {counts}.")
    if result.repeats:
        sentences.append(f"{result.repeats} were there already.")
    if result.outcomes["unknown"]:
        sentences.append("Supply the missing verdicts with --verdicts FILE.csv.")
    if sentences:
        logger.info(" ".join(sentences))


def _show_decisions(result: ImportResult) -> None:
    if result.superseded:
        logger.info("%d requests are part of a later one's episode.", result.superseded)
    if result.grown:
        logger.info("%d episodes gave way to a longer log of the same session.", result.grown)
    if result.lookalikes:
        logger.info(
            "%d episodes say the same as one in another file, and count as further runs. "
            "If they are copies, start again with --forget and leave those out.",
            result.lookalikes,
        )
    if result.regraded:
        logger.info("%d episodes took a new verdict from their logs.", result.regraded)
    if result.overruled:
        logger.info(
            "%d episodes keep a verdict that may be from --verdicts, though their logs say otherwise. "
            "To follow the logs, give them the verdict unknown.",
            result.overruled,
        )
    for (holds, other), count in sorted(result.disputes.items()):
        logger.warning("%s and %s disagree on %d verdicts. The former counts as the later.", holds, other, count)
