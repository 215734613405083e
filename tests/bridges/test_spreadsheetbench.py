import json
import re
import zipfile
from datetime import datetime, time, timedelta

import pytest
from bridge_tasks import WRITE, run_python
from experiments import ROOT
from hypothesis import given
from hypothesis import strategies as st

import envrig
from envrig import Action, EnvrigError, Wrapper
from envrig.bridges.spreadsheetbench.dataset import Area, areas_of
from envrig.bridges.spreadsheetbench.grading import same_value
from envrig.bridges.spreadsheetbench.workbooks import Calculator, stored_values

pytestmark = pytest.mark.usefixtures("libreoffice")

BROKEN_QUIRKS = {
    "13284": "reference solution fails",  # XLOOKUP, which LibreOffice 7.4 lacks
    "39903": "reference solution fails",  # LET and TEXTSPLIT, likewise
    "56225": "the dataset excludes it",
    "73-45": "doing nothing passes",  # it asks for colours, and only values are compared
}


@pytest.mark.slow
def test_a_formula_passes_every_case_and_a_typed_value_only_its_own(sums):
    assert run_python(sums, "import os; print(os.listdir())").text == "['input.xlsx']"
    assert sums.verdict().score == 0
    run_python(sums, WRITE.format(5))
    said = "The result is right in 1 of 2 workbooks."
    assert sums.verdict() == envrig.Verdict(False, 0.5, details={"cases": [True, False]}, feedback=said)
    run_python(sums, WRITE.format("=A2+A1"))
    assert sums.verdict().success
    run_python(sums, "open('output.xlsx', 'w').write('no workbook')")
    assert sums.verdict().score == 0


def test_a_stale_stored_value_is_recalculated(sums, tmp_path):
    with zipfile.ZipFile(tmp_path / "sum/1_7_answer.xlsx") as book, zipfile.ZipFile(tmp_path / "stale", "w") as stale:
        for name in book.namelist():
            stale.writestr(name, re.sub(rb"</f><v ?(/|></v)>", b"</f><v>777</v>", book.read(name)))
    workbook = (tmp_path / "stale").read_bytes()
    assert [read(workbook)["Sheet"][3, 1] for read in (stored_values, Calculator().values)] == [777, 5]


def test_a_failed_recalculation_is_an_error(sums):
    sums._calculator._program = "false"
    episode = envrig.play(lambda session, skills: session.step(Action("submit")), sums, "7")
    assert (episode.outcome, "not graded" in episode.error) == ("error", True)


@pytest.mark.slow
@pytest.mark.full
def test_a_function_that_libreoffice_lacks_is_an_error_and_one_that_it_has_is_not(sums):
    sums._cases = sums._cases[:1]
    run_python(sums, WRITE.format('=_xlfn.CONCAT("a")'))
    assert not sums.verdict().success
    run_python(sums, WRITE.format("=IFERROR(_xlfn.GROUPBY(A1:A2,A1:A2,1),0)"))
    with pytest.raises(EnvrigError, match=r"uses GROUPBY, which LibreOffice .* lacks"):
        sums.verdict()


def test_the_example_wants_the_output_opened_again(sums):
    env = envrig.wrap(sums, Wrapper.load(ROOT / "examples/spreadsheetbench/check_before_submit.json"))
    env.reset("7")
    run_python(env, WRITE.format(5))
    assert not env.step("submit()").done
    run_python(env, 'import openpyxl; openpyxl.load_workbook("output.xlsx")')
    assert env.step("submit()").done


def test_all_cell_pairs_get_the_official_verdict(real_data):
    kinds = {"datetime": datetime.fromisoformat, "time": time.fromisoformat, "timedelta": lambda s: timedelta(0, s)}
    pairs = json.loads((real_data("spreadsheetbench") / "cell_vectors.json").read_text())
    values = [
        [kinds.get(pair[side]["type"], lambda same: same)(pair[side]["value"]) for side in "ab"] for pair in pairs
    ]
    assert [same_value(*each) for each in values] == [pair["equal"] for pair in pairs]
    assert len(pairs) == 29


@pytest.mark.parametrize(
    ("position", "areas"),
    [
        ("a1\uff1ab2", [("Two", 1, 2, 1, 2)]),
        ("\xa0'One'!$B$2 , C3", [("One", 2, 2, 2, 2), ("Two", 3, 3, 3, 3)]),
        ("'q1, q2'!B2:9", [("q1, q2", 2, 9, 2, 2)]),
        ("One'!A:B", [("One", 1, 2**31, 1, 2)]),
        ("One!'One'!A1", [("One", 1, 1, 1, 1)]),
    ],
)
def test_positions_as_they_were_typed(position, areas):
    expected = [Area(name, range(top, low + 1), range(left, right + 1)) for name, top, low, left, right in areas]
    assert areas_of(position, "Two", ["One", "Two", "q1, q2"]) == expected


@given(st.text("Az1!:,' $", max_size=12))
def test_any_position_names_some_cells_or_is_refused(position):
    try:
        assert all(area.rows and area.columns for area in areas_of(position, None, ["A"]))
    except EnvrigError as error:
        assert "answer_position" in str(error)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "tasks", "broken"),
    [pytest.param("verified", 40, {}, marks=pytest.mark.full), ("three_cases", 5, {}), ("quirks", 13, BROKEN_QUIRKS)],
)
def test_real_answers_pass_and_real_inputs_fail(real_data, folder, tasks, broken):
    report = envrig.check("spreadsheetbench", data=str(real_data("spreadsheetbench") / folder))
    assert (report.tasks, report.broken.keys()) == (tasks, broken.keys())
    assert all(reason in report.broken[task_id] for task_id, reason in broken.items())
    assert min(report.reference_passed, report.null_failed) >= tasks - len(broken)
