import json

import openpyxl
import pytest
from bridge_tasks import DOCKERFILE, QUESTIONS, RECORD, SCRIPT

import envrig
from envrig.envs.workspaces.container import Container


@pytest.fixture
def toy_repo(image, tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    new_form = {"image": Container.build(tmp_path, {"BASE_IMAGE": image}, 600), "eval_script": SCRIPT}
    (tmp_path / "toy.jsonl").write_text(json.dumps(RECORD | new_form | {"log_parser": "parse_log_pytest"}))
    with envrig.make("swebench", data=str(tmp_path / "toy.jsonl")) as env:
        env.reset(RECORD["instance_id"])
        yield env


@pytest.fixture
def sums(tmp_path):
    """Two cases of one task, whose answers hold a formula and no stored value."""
    (tmp_path / "sum").mkdir()
    for case, numbers in enumerate([(2, 3), (10, 20)], 1):
        book = openpyxl.Workbook()
        book.active["A1"], book.active["A2"] = numbers
        book.save(tmp_path / "sum" / f"{case}_7_input .xlsx")
        book.active["A3"] = "=A1+A2"
        book.save(tmp_path / "sum" / f"{case}_7_answer.xlsx")
    record = {"id": 7, "instruction": "Add them.", "spreadsheet_path": "sum", "answer_position": "A3"}
    (tmp_path / "dataset.json").write_text(json.dumps([record]))
    with envrig.make("spreadsheetbench", data=str(tmp_path), workspace="local-without-isolation") as env:
        env.reset("7")
        yield env


@pytest.fixture
def office_data(tmp_path):
    (documents := tmp_path / "treasury_bulletins_parsed" / "old").mkdir(parents=True)
    (documents / "b.txt").write_text("Receipts | 2,602\n")
    (documents.parent / "a.txt").write_text("".join(f"line {number}\n" for number in range(1, 999)))
    (tmp_path / "q.csv").write_text(QUESTIONS)
    (documents / "link.txt").symlink_to(tmp_path / "q.csv")
    (documents / "up").symlink_to(tmp_path)
    return tmp_path
