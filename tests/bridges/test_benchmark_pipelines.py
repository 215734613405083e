"""Each preset, end to end against the scripted endpoint."""

import re

import pytest
from experiments import call, settings, sql
from scripted import acting, calling

from envrig.testing import ScriptedEndpoint

pytestmark = pytest.mark.slow
SMALL = "seeds=[0]", "extra_arms=[]", "env.train_tasks=1", "env.eval_tasks=1", "env.max_steps=3", "baseline.rollouts=1"
QUICK = "designer.objective=signal", "designer.rollouts=2", "designer.max_revisions=0", "llm.concurrency=1", "workers=1"


def run(tmp_path, preset, act, *given):
    call(tmp_path, "envrig", "init", "run", "--preset", preset)
    with ScriptedEndpoint(acting(act)) as endpoint:
        model = "llm.model=m", f"llm.base_url={endpoint.url}"
        done = call(tmp_path / "run", "envrig", "run", *settings(*SMALL, *QUICK, *model, *given))
    played = sql(tmp_path / "run", "FROM episodes JOIN steps USING (episode_id)")
    assert {row["stage"] for row in played} == {"baseline", "validate", "control", "evaluate"}
    assert not [row["error"] for row in played if row["outcome"] == "error"]
    return done.stdout, played


@pytest.mark.full
def test_officeqa(tmp_path, real_data):
    def act(task, answers, seed):
        return calling("answer", text="1") if answers else calling("grep", pattern="total receipts")

    report, steps = run(tmp_path, "officeqa", act, f"env.data={real_data('officeqa')}")
    assert "no OfficeQA scores" in report
    assert "treasury_bulletin" in next(
        row["observation"] for row in steps if (row["stage"], row["t"]) == ("evaluate", 0)
    )


@pytest.mark.full
def test_spreadsheetbench(tmp_path, real_data, libreoffice, image):
    def act(task, answers, seed):
        code = (
            "import openpyxl, os; openpyxl.load_workbook('input.xlsx').save('output.xlsx'); print(sorted(os.listdir()))"
        )
        return calling("submit") if answers else calling("run_python", code=code)

    data = real_data("spreadsheetbench") / "verified"
    _, steps = run(tmp_path, "spreadsheetbench", act, f"env.data={data}", f"env.image={image}")
    assert {row["observation"] for row in steps if row["stage"] == "evaluate"} == {
        "['input.xlsx', 'output.xlsx']",
        "Submitted.",
    }


@pytest.mark.full
def test_miniwob(tmp_path, browser):
    def act(task, answers, seed):
        # The control matches the designer's tokens, so a wordy agent needs fewer episodes for that.
        return calling("click", element=re.search(r"\[(\w+)\] button", task)[1]) | {"content": "Let me see. " * 1000}

    pages = "env.pages=[click-dialog, click-dialog-2]", "env.variants=1", "env.settle_seconds=0"
    _, steps = run(tmp_path, "miniwob", act, *pages)
    outcomes = {(row["task_id"], row["outcome"]) for row in steps}
    # The first button closes the dialog, and the second page asks for another one.
    assert outcomes == {("click-dialog/0", "success"), ("click-dialog-2/0", "failure")}
