"""A bank of skills as a folder in the Agent Skills format: ours, or a user's own."""

import io
import logging
import re
import shutil
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, PositiveInt
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from slugify import slugify

from envrig.core import Skill
from envrig.core.skill import skills_prompt
from envrig.params import RetrievalParams
from envrig.params.schema import EmbeddingParams
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest
from envrig.utils.masking import masked
from envrig.utils.outputs import write_folder
from envrig.utils.textfiles import SCRATCH_PREFIX, plain_text, read_text, read_versioned

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1
SKILL_FILE, PROMPT_FILE, _METADATA_FILE = "SKILL.md", "prompt.txt", "envrig.json"
SETTINGS_FILE = "envrig-bank.json"
_MAX_BYTES = 1_000_000
_MAX_NAME, _MAX_DESCRIPTION = 64, 1024  # the format's limits
_NAME_DIGEST = 8
_WHEN = "When to use: "
_MARKDOWN = re.compile(r"(?!readme|changelog|licen[cs]e).*\.(md|markdown)\b.*", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)


class _Metadata(BaseModel):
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


class BankSettings(BaseModel):
    """How the evaluation chose among a bank's skills.

    Attributes:
        max_characters: The room that they had in the built-in agent's prompt.
        has_user: Whether what a user said brought up further ones.
        goal: That of all tasks, where they had the same.
    """

    model_config = ConfigDict(extra="forbid")

    version: int = FORMAT_VERSION
    retrieval: RetrievalParams = RetrievalParams()
    embedding: EmbeddingParams = EmbeddingParams()
    max_characters: PositiveInt | None = None
    has_user: bool = False
    goal: str | None = None


def read_settings(folder: Path) -> BankSettings:
    file = folder / SETTINGS_FILE
    return read_versioned(file, BankSettings, FORMAT_VERSION) if file.exists() else BankSettings()


def write_bank(
    folder: Path, skills: Mapping[str, Skill], source: object = None, settings: BankSettings | None = None
) -> list[str]:
    """Write skills, given by id, and return the names of their folders. `source` tells one bank from another."""
    skills = masked(dict(skills))  # before a key in a title becomes part of a name
    names = [_name(skill_id, skill) for skill_id, skill in skills.items()]
    files = {folder / PROMPT_FILE: bank_prompt(skills)}
    if settings:
        files[folder / SETTINGS_FILE] = settings.model_dump_json(indent=2) + "\n"
    for name, (skill_id, skill) in zip(names, skills.items(), strict=True):
        metadata = _Metadata(
            version=FORMAT_VERSION,
            skill_id=skill_id,
            kind=skill.kind,
            support=skill.support,
            sources=skill.sources,
            data=skill.data,
        )
        if _when_in(_description(skill.title or name, skill.when)) != skill.when:
            metadata.when = skill.when
        files[folder / name / _METADATA_FILE] = metadata.model_dump_json(indent=2, exclude_unset=True) + "\n"
        files[folder / name / SKILL_FILE] = _skill_markdown(name, skill)
    write_folder(folder, files, source)
    return names


def bank_prompt(skills: Mapping[str, Skill]) -> str:
    return plain_text(skills_prompt(list(skills.values()))) + "\n"


def read_bank(folder: Path) -> dict[str, Skill]:
    """The skills by id, the best supported first."""
    return {skill_id: skill for _, skill_id, skill in skill_folders(folder)}


def skill_folders(folder: Path) -> list[tuple[Path, str, Skill]]:
    """Each skill's folder, id and content. For a user's own skill, the id is the folder's path in the bank."""
    if not (files := _find_skill_files(folder)):
        raise EnvrigError(f"{folder} holds no skills. Name a folder that has a folder with {SKILL_FILE} for each.")
    found = [(file.parent, *_read_skill(file, folder)) for file in files]
    if len({skill_id for _, skill_id, _ in found}) < len(found):
        raise EnvrigError(f"two skills in {folder} have the same skill_id. Change one, in its {_METADATA_FILE}.")
    return sorted(found, key=lambda entry: (-entry[2].support, entry[2].fingerprint))


def _read_skill(file: Path, bank: Path) -> tuple[str, Skill]:
    if not (parts := _FRONT_MATTER.match(read_text(file, _MAX_BYTES))):
        raise EnvrigError(f"{file} must start with a name and a description, between two lines of ---.")
    if len(re.findall(r"^description:", parts[1], re.MULTILINE)) > 1:
        raise EnvrigError(f"{file} has two descriptions. Keep one.")
    if not (when := _front_value(parts[1], "description")):
        raise EnvrigError(f"{file} needs a description, which says when to use the skill.")
    title, content = _front_value(parts[1], "name").partition(" # ")[0] or file.parent.name, parts[2].strip()
    if not (metadata_file := file.with_name(_METADATA_FILE)).exists():
        return file.parent.relative_to(bank).as_posix(), Skill(title, when, content)
    metadata = read_versioned(metadata_file, _Metadata, FORMAT_VERSION)
    if content.startswith("# "):
        title, _, content = content.removeprefix("# ").partition("\n")
    when = metadata.when if metadata.when is not None and when == _description(title, metadata.when) else _when_in(when)
    skill = Skill(title, when, content.strip(), metadata.kind, metadata.data, metadata.support, metadata.sources)
    return metadata.skill_id, skill


def _name(skill_id: str, skill: Skill) -> str:
    """The digest keeps equal titles apart, and keeps an export off the skills that a user has written."""
    words = slugify(skill.title, max_length=_MAX_NAME - _NAME_DIGEST - 1, word_boundary=True, save_order=True)
    return f"{words or 'skill'}-{digest(skill_id)[:_NAME_DIGEST]}"


def _skill_markdown(name: str, skill: Skill) -> str:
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


def _front_value(front: str, key: str) -> str:
    """The text under a key of the front matter, or "".

    As people write it, that is seldom valid YAML, since agents read it line by line. So an error under another key
    does not matter, and a # among words is no comment.
    """
    entry = re.search(rf"^{key}[ \t]*:(.*(?:\n(?![\w-]+[ \t]*:(?:\s|$)).*)*)", front, re.MULTILINE | re.IGNORECASE)
    typed = re.sub(r"\n[ \t]*# .*|\n#.*", "", entry[1]).strip() if entry else ""
    parsed = _yaml_value(front, key) or (_yaml_value(f"{key}: {entry[1]}", key) if entry else None)
    has_its_own_syntax = not typed or typed[0] in "\"'|>"
    if isinstance(parsed, str) and (has_its_own_syntax or (typed[0].isalnum() and "#" not in typed)):
        return parsed.strip()
    return "" if typed in ('""', "''", "|", ">", "|-", ">-") else " ".join(typed.split())


def _yaml_value(text: str, key: str) -> Any:
    try:
        found = YAML(typ="base", pure=True).load(text)
    except (YAMLError, RecursionError):
        return None
    return found.get(key) if isinstance(found, dict) else None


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


def _find_skill_files(bank: Path) -> list[Path]:
    """The file of each skill. What might be a skill and is not read as one gets a warning."""
    files = [file.relative_to(bank) for file in files_under(bank)] if bank.is_dir() else []
    skills: dict[Path, Path] = {}
    for file in sorted(files, key=lambda each: (len(each.parts), not _is_skill_file(each), each.name)):
        in_a_skill = any(parent in skills for parent in file.parents)
        if not _is_skill_file(file):
            if not (in_a_skill or (bank / file).exists()):
                _warn_once(file, "it is a link that leads nowhere")
            elif not in_a_skill and _MARKDOWN.fullmatch(file.name) and not file.parts[0].startswith("."):
                _warn_once(file, f"a skill is a folder with {SKILL_FILE}")
        elif in_a_skill:
            _warn_once(file, "it lies in the folder of another skill")
        elif len(file.parts) == 1:
            _warn_once(file, "a skill needs a folder of its own, inside the bank's")
        elif any(part.startswith(".") for part in file.parts[:-2]):
            _warn_once(file, "it lies under a hidden folder")
        else:
            skills[file.parent] = file
    return sorted(bank / file for file in skills.values())


def _is_skill_file(file: Path) -> bool:
    return file.name.lower() == SKILL_FILE.lower()


@cache
def _warn_once(file: Path, why: str) -> None:
    logger.warning("the bank's %s is not read as a skill: %s.", file, why)
