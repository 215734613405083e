"""`envrig import`."""

import math
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

from envrig.logs.exporting.chats import possible_wins
from envrig.logs.importing.files import MAX_PROBLEMS_KEPT, Reader
from envrig.logs.importing.keeping import Imports
from envrig.logs.importing.own_exports import OwnExports
from envrig.logs.importing.verdicts import Given, matched, read_verdicts
from envrig.results.store.imports import forget_imports, imports_folder, refresh_imports, whole_imports
from envrig.utils.errors import EnvrigError
from envrig.utils.texts import printable


def import_files(
    paths: Sequence[Path], store: Path, verdicts: Path | None = None, success_at: float | None = None
) -> bool:
    """Whether everything could be read."""
    if not (paths or verdicts):
        raise EnvrigError("name the logs to import, or give verdicts for earlier ones with --verdicts FILE.csv.")
    if sheet := next((path for path in paths if path.suffix.lower() == ".csv"), None):
        raise EnvrigError(f"{sheet} is no log. If it holds verdicts, put --verdicts before it.")
    if success_at is not None and not math.isfinite(success_at):
        raise EnvrigError(f"--success-at takes the least reward that is a success, not {success_at}.")
    if missing := next((path for path in paths if not path.exists()), None):
        raise EnvrigError(f"{missing} does not exist.")
    given = read_verdicts(verdicts, success_at) if verdicts else []
    with (
        whole_imports(store) as folder,
        tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".importing-") as scratch,
    ):
        reader = Reader(success_at, OwnExports(store, possible_wins) if store.exists() else None)
        imports = Imports(folder, Path(scratch))
        imports.read(reader, paths)
        applied, unmatched = _apply(given, imports)
        refused = _by_reason(imports.refused)
        _show_problems([*reader.problems, *refused], reader.problem_count + len(refused))
        _show_problems(unmatched[:MAX_PROBLEMS_KEPT], len(unmatched))
        _show_passed_over(reader.passed_over)
        anything = bool(given or imports.offered)
        if usable := anything or not (reader.problems or refused or reader.passed_over):
            imports.save()
            refresh_imports(store)
            print(
                printable(f"Added {', '.join(f'{count} {kind}' for kind, count in imports.added.items())} to {store}.")
            )
    if verdicts:
        print(printable(f"Took {applied} verdicts from {verdicts}."))
    _show_outcomes(imports)
    _show_decisions(imports)
    for row in sorted(imports.flagged.values(), key=lambda row: (row.task_id, row.wrapper_id)):
        print(printable(f"flagged {row.wrapper_id} on {row.task_id}: {row.reason}"))
    return usable and not (reader.problems or refused or unmatched)


def forget_all(store: Path) -> None:
    if not (store.exists() or imports_folder(store).exists()):
        raise EnvrigError(f"there is no store at {store}. Name one with --store.")
    forget_imports(store)
    print(printable(f"Took all imports, their verdicts and the diagnosis out of {store}."))


def _apply(given: Sequence[Given], imports: Imports) -> tuple[int, list[str]]:
    tasks = {key: episode.task_id for key, episode in imports.episodes.items()}
    faulted = {key for key in tasks if imports.grades.logged(key) == "error"}
    rows, problems = matched(given, tasks, imports.met, faulted)
    for row in rows:
        imports.grades.overrule(row)
    return len(rows), problems


def _by_reason(refused: Mapping[Path, str]) -> list[str]:
    files = defaultdict(list)
    for file, reason in refused.items():
        files[reason].append(str(file))
    return [f"{', '.join(names)}: {reason}" for reason, names in files.items()]


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _show_problems(first: Sequence[str], count: int) -> None:
    for problem in [*first, *([f"{count - len(first)} more"] if count > len(first) else [])]:
        _tell(f"envrig: skipped {problem}")


def _show_passed_over(files: Sequence[Path]) -> None:
    if files:
        counts = Counter(file.name for file in files).most_common()
        names = ", ".join(name if count == 1 else f"{name} ({count})" for name, count in counts)
        _tell(f"Passed over {len(files)} files that are no logs of a known family, or hold no episode: {names}")


def _show_outcomes(imports: Imports) -> None:
    repeats = f"{imports.repeats} were there already." if imports.repeats else ""
    if imports.met:
        outcomes = Counter(imports.grades[key].outcome for key in imports.met)
        counts = ", ".join(f"{outcomes[name]} {name}" for name in ("success", "failure", "error", "unknown"))
        advice = "Supply the missing verdicts with --verdicts FILE.csv." if outcomes["unknown"] else ""
        _tell(" ".join(filter(None, [f"Their outcomes: {counts}.", repeats, advice])))
    elif repeats:
        _tell(repeats)


def _show_decisions(imports: Imports) -> None:
    grades = imports.grades
    if imports.superseded:
        _tell(f"{imports.superseded} requests are part of a later one's episode.")
    if imports.lookalikes:
        _tell(
            f"{imports.lookalikes} episodes say the same as one in another file, and count as further runs. "
            "If they are copies, start again with --forget and leave those out."
        )
    if grades.changed:
        _tell(f"{grades.changed} episodes took a new verdict from their logs.")
    if grades.held:
        _tell(
            f"{grades.held} episodes keep a verdict that may be from --verdicts, though their logs say otherwise. "
            "To follow the logs, give them the verdict unknown."
        )
    for (holds, other), count in sorted(grades.disputes.items()):
        _tell(f"envrig: warning: {holds} and {other} disagree on {count} verdicts. The former counts as the later.")
