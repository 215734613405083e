"""A bank of skills as a folder in the Agent Skills format: ours, or a user's own."""

import io
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from ruamel.yaml import YAML
from slugify import slugify

from envrig.core import Skill
from envrig.models.templates import quoted
from envrig.results.banks.files import SKILL_FILE, skill_files
from envrig.results.banks.front_matter import front_value
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked
from envrig.utils.outputs import write_folder
from envrig.utils.textfiles import plain_text, read_text, read_versioned

FORMAT_VERSION = 1
PROMPT_FILE, _OUR_FILE = "prompt.txt", "envrig.json"
_MAX_BYTES = 1_000_000
_MAX_NAME, _MAX_DESCRIPTION = 64, 1024  # the format's limits
_NAME_DIGEST = 8
_WHEN = "When to use: "
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


class _Ours(BaseModel):
    """What the format has no place for. The words are in SKILL.md, where people may edit them.

    Attributes:
        when: Where the description could not hold it as it is. It counts until the description is edited.
    """

    version: int = FORMAT_VERSION
    skill_id: str
    kind: str = "lesson"
    support: int = 1
    sources: tuple[str, ...] = ()
    data: dict[str, Any] = {}
    when: str | None = None


def write_bank(folder: Path, skills: Mapping[str, Skill], source: object = None) -> list[str]:
    """Write skills, given by id, and return the names of their folders. `source` tells one bank from another."""
    skills = masked(dict(skills))  # before a key in a title becomes part of a name
    names = [_name(skill_id, skill) for skill_id, skill in skills.items()]
    files = {folder / PROMPT_FILE: bank_prompt(skills)}
    for name, (skill_id, skill) in zip(names, skills.items(), strict=True):
        ours = _Ours(
            version=FORMAT_VERSION,
            skill_id=skill_id,
            kind=skill.kind,
            support=skill.support,
            sources=skill.sources,
            data=skill.data,
        )
        if _when_in(_description(skill.title or name, skill.when)) != skill.when:
            ours.when = skill.when
        files[folder / name / _OUR_FILE] = ours.model_dump_json(indent=2, exclude_unset=True) + "\n"
        files[folder / name / SKILL_FILE] = _skill_file(name, skill)
    write_folder(folder, files, source)
    return names


def bank_prompt(skills: Mapping[str, Skill]) -> str:
    listed = "\n".join(f"- {skill.title} (when: {skill.when}) {skill.content}" for skill in skills.values())
    advice = "Skills from earlier tasks. They are advice: use one where it fits, and pass over the rest."
    return f"{advice}\n{quoted(plain_text(listed))}\n"


def read_bank(folder: Path) -> dict[str, Skill]:
    """The skills by id, the best supported first."""
    return {skill_id: skill for _, skill_id, skill in skill_folders(folder)}


def skill_folders(folder: Path) -> list[tuple[Path, str, Skill]]:
    """Each skill's folder, id and content. For a user's own skill, the id is the folder's path in the bank."""
    if not (files := skill_files(folder)):
        raise EnvrigError(f"{folder} holds no skills. Name a folder that has a folder with {SKILL_FILE} for each.")
    found = [(file.parent, *_read_skill(file, folder)) for file in files]
    if len({skill_id for _, skill_id, _ in found}) < len(found):
        raise EnvrigError(f"two skills in {folder} have the same skill_id. Change one, in its {_OUR_FILE}.")
    return sorted(found, key=lambda entry: (-entry[2].support, entry[2].fingerprint))


def _read_skill(file: Path, bank: Path) -> tuple[str, Skill]:
    if not (parts := _FRONT_MATTER.match(read_text(file, _MAX_BYTES))):
        raise EnvrigError(f"{file} must start with a name and a description, between two lines of ---.")
    if len(re.findall(r"^description:", parts[1], re.MULTILINE)) > 1:
        raise EnvrigError(f"{file} has two descriptions. Keep one.")
    if not (when := front_value(parts[1], "description")):
        raise EnvrigError(f"{file} needs a description, which says when to use the skill.")
    title, content = front_value(parts[1], "name").partition(" # ")[0] or file.parent.name, parts[2].strip()
    if not (ours_file := file.with_name(_OUR_FILE)).exists():
        return file.parent.relative_to(bank).as_posix(), Skill(title, when, content)
    ours = read_versioned(ours_file, _Ours, FORMAT_VERSION)
    if content.startswith("# "):
        title, _, content = content.removeprefix("# ").partition("\n")
    when = ours.when if ours.when is not None and when == _description(title, ours.when) else _when_in(when)
    return ours.skill_id, Skill(title, when, content.strip(), ours.kind, ours.data, ours.support, ours.sources)


def _name(skill_id: str, skill: Skill) -> str:
    """The digest keeps equal titles apart, and keeps an export off the skills that a user has written."""
    words = slugify(skill.title, max_length=_MAX_NAME - _NAME_DIGEST - 1, word_boundary=True, save_order=True)
    return f"{words or 'skill'}-{digest(skill_id)[:_NAME_DIGEST]}"


def _skill_file(name: str, skill: Skill) -> str:
    title = _one_line(skill.title) or name
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize
    yaml.dump({"name": name, "description": _description(title, skill.when)}, text)
    return f"---\n{text.getvalue()}---\n\n# {title}\n\n{plain_text(skill.content.strip())}\n"


def _description(title: str, when: str) -> str:
    title, when = _one_line(title), _one_line(when)
    return (f"{title.rstrip('.')}. {_WHEN}{when}" if when else title)[:_MAX_DESCRIPTION].rstrip()


def _when_in(description: str) -> str:
    return description.partition(_WHEN)[2] or description


def _one_line(text: str) -> str:
    """Readers end the front matter at the first three hyphens, wherever those are."""
    return re.sub("-{3,}", "--", " ".join("".join(c if c.isprintable() else " " for c in text).split()))
