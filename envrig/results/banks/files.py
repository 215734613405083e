"""Find the files of a bank, however its folders are nested or linked."""

import re
import shutil
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from envrig.utils.textfiles import SCRATCH_PREFIX
from envrig.utils.texts import printable

SKILL_FILE = "SKILL.md"
_MARKDOWN = re.compile(r"(?!readme|changelog|licen[cs]e).*\.(md|markdown)\b.*", re.IGNORECASE)


def files_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Through links too, but never round in a circle. A link that leads nowhere is among them."""
    above |= {folder.resolve(), *folder.resolve().parents}
    for path in sorted(folder.iterdir()):
        if path.name == ".git" or path.name.startswith(SCRATCH_PREFIX):
            continue
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from files_under(path, above)


def copy_bank(folder: Path, copy: Path) -> None:
    for file in filter(Path.is_file, files_under(folder)):
        (target := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)


def skill_files(bank: Path) -> list[Path]:
    """The file of each skill. What might be a skill and is not read as one is named on stderr."""
    files = [file.relative_to(bank) for file in files_under(bank)] if bank.is_dir() else []
    skills: dict[Path, Path] = {}
    for file in sorted(files, key=lambda each: (len(each.parts), not _is_skill_file(each), each.name)):
        in_a_skill = any(parent in skills for parent in file.parents)
        if not _is_skill_file(file):
            if not (in_a_skill or (bank / file).exists()):
                _name_once(file, "it is a link that leads nowhere")
            elif not in_a_skill and _MARKDOWN.fullmatch(file.name) and not file.parts[0].startswith("."):
                _name_once(file, f"a skill is a folder with {SKILL_FILE}")
        elif in_a_skill:
            _name_once(file, "it lies in the folder of another skill")
        elif len(file.parts) == 1:
            _name_once(file, "a skill needs a folder of its own, inside the bank's")
        elif any(part.startswith(".") for part in file.parts[:-2]):
            _name_once(file, "it lies under a hidden folder")
        else:
            skills[file.parent] = file
    return sorted(bank / file for file in skills.values())


def _is_skill_file(file: Path) -> bool:
    return file.name.lower() == SKILL_FILE.lower()


@cache
def _name_once(file: Path, why: str) -> None:
    print(printable(f"envrig: the bank's {file} is not read as a skill: {why}."), file=sys.stderr)
