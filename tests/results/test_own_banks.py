"""Banks and task lists as people keep them, and stored text on its way out."""

import json
import re

import pytest
from pydantic import BaseModel

from envrig import EnvrigError, Skill
from envrig.results import tables as formats
from envrig.results.banks import read_bank, write_bank
from envrig.results.store.query import Answer
from envrig.utils.textfiles import read_json_lines


def write_skill(file, front="description: Always."):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"---\n{front}\n---\nDo it.\n")


def test_every_skill_of_a_bank_is_read_or_named(tmp_path, capsys):
    bank = tmp_path / "bank"
    unread = ["a/example/SKILL.md", "loose.md", ".old/e/SKILL.md", "f/SKILL.md.txt"]
    for name in ("a/SKILL.md", "a/notes.md", "b/skill.md", "billing/a/SKILL.md", "../shared/d/SKILL.md", *unread):
        write_skill(bank / name)
    for link, target in {"linked": "../shared", "circle": ".", "gone": "../gone"}.items():
        (bank / link).symlink_to(target)
    assert sorted(read_bank(bank)) == ["a", "b", "billing/a", "linked/d"]
    named = [re.search(r"the bank's (\S+) is not read", line)[1] for line in capsys.readouterr().err.splitlines()]
    assert sorted(named) == sorted([*unread, "gone"])


@pytest.mark.parametrize(
    ("front", "when"),
    [
        ("argument-hint: [file] [mode]\ndescription: 'It''s late'\nglobs: *.py", "It's late"),
        ("description: Use for ticket #2 and #urgent\n# a comment\nlicense: MIT", "Use for ticket #2 and #urgent"),
        ("description: Use when: a refund\n  is asked for\nmetadata:\n  a: b", "Use when: a refund is asked for"),
        ("description: >-\n  One #1\n  two\nglobs: *.py", "One #1 two"),
        ('description: "Refund" or "return"', '"Refund" or "return"'),
    ],
)
def test_front_matter_is_read_as_people_write_it(tmp_path, front, when):
    write_skill(tmp_path / "a" / "SKILL.md", f"name: mine # short\n{front}")
    assert read_bank(tmp_path) == {"a": Skill("mine", when, "Do it.")}


def test_a_long_when_to_use_reads_back_whole_until_the_description_is_edited(tmp_path):
    skills = {"s": Skill("Title", "A goal of\nmany lines. " * 100, "Do it.")}
    [name] = write_bank(tmp_path, skills)
    assert read_bank(tmp_path) == skills
    write_skill(tmp_path / name / "SKILL.md", "description: Mine.")
    assert read_bank(tmp_path)["s"].when == "Mine."


def test_control_characters_are_spelt_out_in_an_exported_bank(tmp_path):
    write_bank(tmp_path, {"s": Skill("Title", "always", "a\x1b[2Jb\x00\r\nc")})
    for file in (tmp_path / "prompt.txt", *tmp_path.glob("*/SKILL.md")):
        assert rb"a\x1b[2Jb\x00" + b"\nc" in file.read_bytes()


@pytest.mark.parametrize("show", [formats.print_table, formats.print_csv, formats.print_json])
def test_the_answer_to_a_query_shows_no_key_and_no_control_character(show, capsys):
    key = "sk-" + "a1B2" * 8
    show(Answer(["text", "nested", "blob"], [(f"\x1b[2J\x00 {key}", {"in": [key]}, b"\xff")]))
    shown = capsys.readouterr().out
    assert shown.count("[masked]") == 2 and not any(each in shown for each in (key, "\x1b", "\x00"))


class Line(BaseModel):
    id: str


def test_a_task_list_may_be_one_array_and_objects_over_several_lines_get_advice(tmp_path):
    file = tmp_path / "tasks.jsonl"
    file.write_text('[\n  {"id": "a"},\n  {"id": "b"}\n]\n')
    assert [line.id for line in read_json_lines(file, Line)] == ["a", "b"]
    file.write_text('{\n  "id": "a"\n}\n')
    with pytest.raises(EnvrigError, match="line 1: put each object on one line"):
        list(read_json_lines(file, Line))


def test_every_skill_of_the_nested_field_case_is_read(real_data):
    folder = real_data("field-cases") / "skills-nested"
    expected, bank = json.loads((folder / "expected.json").read_text()), read_bank(folder / "bank")
    assert len(bank) == expected["skills"]
    assert sorted(skill.title.lower().replace(" ", "-") for skill in bank.values()) == expected["names"]
