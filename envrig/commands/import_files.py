"""`envrig import`."""

import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from envrig.errors import EnvrigError
from envrig.importing.files import MOST_PROBLEMS_KEPT, Reader
from envrig.importing.keeping import Imports
from envrig.importing.verdicts import Given, matched, read_verdicts
from envrig.method.rows import WrapperRow
from envrig.store.formats import printable
from envrig.store.imports import imports_folder, imports_lock, refresh_imports
from envrig.store.query import ask_store


def import_files(paths: Sequence[Path], store: Path, verdicts: Path | None = None) -> bool:
    """Whether everything could be read."""
    if not (paths or verdicts):
        raise EnvrigError("name the logs to import, or give verdicts for earlier ones with --verdicts FILE.csv.")
    if sheet := next((path for path in paths if path.suffix.lower() == ".csv"), None):
        raise EnvrigError(f"{sheet} is no log. If it holds verdicts, put --verdicts before it.")
    if store.exists():
        ask_store(store, "FROM store_format")  # a file that is no store of ours must stay as it is
    given = read_verdicts(verdicts) if verdicts else []
    reader = Reader()
    rows = reader.rows(paths)
    flagged: dict[str, WrapperRow] = {}
    with imports_lock(store):
        imports = Imports(imports_folder(store))
        anything = bool(given)
        for row in rows:
            imports.add(row)
            anything = True
            if isinstance(row, WrapperRow) and row.status == "flagged":
                flagged.setdefault(row.wrapper_id, row)
        applied, unmatched = _apply(given, imports)
        _show_problems(reader.problems, reader.problem_count)
        _show_problems(unmatched[:MOST_PROBLEMS_KEPT], len(unmatched))
        _show_passed_over(reader.passed_over)
        if usable := anything or not (reader.problems or reader.passed_over):
            imports.save()
            refresh_imports(store)
            print(
                printable(f"Added {', '.join(f'{count} {kind}' for kind, count in imports.added.items())} to {store}.")
            )
    if verdicts:
        print(printable(f"Took {applied} verdicts from {verdicts}."))
    _show_outcomes(imports)
    for row in sorted(flagged.values(), key=lambda row: (row.task_id, row.wrapper_id)):
        print(printable(f"flagged {row.wrapper_id} on {row.task_id}: {row.reason}"))
    return usable and not (reader.problems or unmatched)


def _apply(given: Sequence[Given], imports: Imports) -> tuple[int, list[str]]:
    tasks = {key: episode.task_id for key, episode in imports.episodes.items()}
    faulted = {key for key, episode in imports.episodes.items() if episode.outcome == "error"}
    rows, problems = matched(given, tasks, imports.met, faulted)
    imports.verdicts |= {row.episode_id: row for row in rows}
    return len(rows), problems


def _show_problems(first: Sequence[str], count: int) -> None:
    for problem in [*first, *([f"{count - len(first)} more"] if count > len(first) else [])]:
        print(printable(f"envrig: skipped {problem}"), file=sys.stderr)


def _show_passed_over(files: Sequence[Path]) -> None:
    if files:
        names = ", ".join(name for name, _ in Counter(file.name for file in files).most_common(MOST_PROBLEMS_KEPT))
        print(printable(f"Passed over {len(files)} files that are no logs of a known family: {names}"), file=sys.stderr)


def _show_outcomes(imports: Imports) -> None:
    if imports.met:
        outcomes = Counter(map(imports.outcome, imports.met))
        counts = ", ".join(f"{outcomes[name]} {name}" for name in ("success", "failure", "error", "unknown"))
        repeats = f" {imports.repeats} were there already." if imports.repeats else ""
        advice = " Supply the missing verdicts with --verdicts FILE.csv." if outcomes["unknown"] else ""
        print(f"Their outcomes: {counts}.{repeats}{advice}", file=sys.stderr)
