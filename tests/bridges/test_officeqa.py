import json

import pytest
from bridge_tasks import QUESTIONS
from experiments import ROOT
from hypothesis import given
from hypothesis import strategies as st

import envrig
from envrig import Action, EnvrigError, Wrapper
from envrig.bridges.officeqa.scoring import exact_match, f1, official_match


def started(office_data, **options):
    env = envrig.make("officeqa", data=str(office_data), **options)
    env.reset("Q1")
    return lambda name, **args: env.step(Action(name, args)), env


def test_the_tools_find_and_read(office_data):
    use, _ = started(office_data)
    assert use("glob", pattern="**/*.txt").text == "a.txt\nold/b.txt"
    assert use("grep", pattern="RECEIPTS |").text == "old/b.txt:1: Receipts | 2,602"
    assert len(use("grep", pattern="line", path="a.txt").text.splitlines()) == 60
    assert use("read", path="a.txt", start=997).text == "997: line 997\n998: line 998"


@pytest.mark.parametrize("path", ["../q.csv", "{}/q.csv", "old/link.txt", "old/up/q.csv", "old/../../q.csv", "a\0"])
def test_a_path_or_link_that_leaves_the_documents_is_refused(office_data, path):
    use, _ = started(office_data)
    assert use("read", path=path.format(office_data)).error
    assert use("grep", pattern="Q1", path=path.format(office_data)).error


def test_the_verdict_records_its_scorer(office_data):
    for scorer, wins in (("official", True), ("exact_match", False)):
        use, env = started(office_data, scorer=scorer)
        use("answer", text="2602.0")
        assert (env.verdict().success, env.verdict().details["scorer"]) == (wins, scorer)
        assert "no OfficeQA scores" in env.verdict().details["caveat"]


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (QUESTIONS.replace("\n", "\r\n").encode("utf-8-sig") + b",,,\r\n", None),
        (QUESTIONS.replace("source_files", "Source Files").encode(), None),
        (QUESTIONS.encode("cp1252"), "not UTF-8"),
        (QUESTIONS.encode("utf-16"), "not UTF-8"),
        (QUESTIONS.replace(",", ";").encode(), "semicolons"),
        (QUESTIONS.replace('"2,602"', "2.6E+12").encode(), "spreadsheet program has rewritten"),
        (QUESTIONS.replace('"2,602"', "Mar-77").encode(), "spreadsheet program has rewritten"),
    ],
)
def test_a_file_saved_by_excel_gives_the_same_tasks_or_the_cause(office_data, saved, cause):
    clean = envrig.make("officeqa", data=str(office_data)).tasks()
    (office_data / "q.csv").write_bytes(saved)
    if cause:
        with pytest.raises(EnvrigError, match=cause):
            envrig.make("officeqa", data=str(office_data))
    else:
        assert envrig.make("officeqa", data=str(office_data)).tasks() == clean


def test_both_scorers_agree_with_the_originals_on_every_pair(real_data):
    pairs = json.loads((real_data("officeqa") / "scorer_vectors.json").read_text())
    assert len(pairs) == 48
    for pair in pairs:
        texts = pair["gold"], pair["predicted"]
        assert {key: official_match(*texts, float(key)) for key in pair["official"]} == pair["official"], pair
        assert (exact_match(*texts), round(f1(*texts), 4)) == (pair["em"], pair["f1"]), pair


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4))
def test_a_list_of_numbers_matches_itself_and_no_other(numbers):
    assert official_match(str(numbers), str([*numbers]).replace(" ", ""))
    assert not official_match(str(numbers), str([numbers[0] + 1, *numbers[1:]]))


def test_a_chain_joins_a_question_to_a_spreadsheet(real_data, libreoffice):
    data = real_data("spreadsheetbench") / "verified"
    sheets = envrig.make("spreadsheetbench", data=str(data), workspace="local-without-isolation")
    wrappers = [
        Wrapper.load(ROOT / "examples/officeqa" / name)
        for name in ("read_before_answering.json", "then_a_spreadsheet.json")
    ]
    with envrig.wrap(
        envrig.make("officeqa", data=str(real_data("officeqa"))), *wrappers, others={"sheets": sheets}
    ) as env:
        env.reset("LOCAL0001")
        assert env.step('answer(text="3314893")').error
        env.step('read(path="treasury_bulletin_2020_12.txt")')
        assert "input.xlsx" in env.step('answer(text="3314893")').text
        assert [tool.name for tool in env.tools()] == ["submit", "run_python"]
        assert not env.verdict().success
        [golden] = data.glob("spreadsheet/82-30/*golden*")
        env.step(Action("run_python", {"code": f"import shutil; shutil.copy({str(golden)!r}, 'output.xlsx')"}))
        assert [part.success for part in env.verdict().parts] == [True, True]
