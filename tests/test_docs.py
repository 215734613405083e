import json
import re
import runpy
import shlex
from itertools import pairwise

import pytest
import typer
from experiments import ROOT, call

from envrig import Wrapper
from envrig.cli import app
from envrig.params import Params

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    return [
        pytest.param(block, id=page.name)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_python_examples_run(code, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(code, {})
    printed = capsys.readouterr().out
    assert all(promised in printed for promised in re.findall(r"^print\(.*  # (.*)$", code, re.MULTILINE))


@pytest.mark.parametrize("text", blocks("json"))
def test_wrapper_examples_load(text, tmp_path):
    (tmp_path / "example.json").write_text(text)
    assert len(Wrapper.load(tmp_path / "example.json").layers) == len(json.loads(text)["layers"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", each.lower().replace(" ", "-")) for each in headings], (
                target,
                anchor,
            )


def shown_commands(page):
    """The words of each `envrig` line in a page's shell blocks."""
    for language, block in re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL):
        for line in [] if language else block.replace("\\\n", "").splitlines():
            if line.startswith("envrig "):
                yield shlex.split(line.partition(" && ")[0], comments=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_shown_commands_use_real_flags_and_params(page):
    for _, *words in shown_commands(page):
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        flags = {flag for each in command.params for flag in each.opts}
        assert {word.strip("[].") for word in words if re.match(r"\[?--?[a-zA-Z]", word)} <= flags, words
        keys = (re.split("[.=]", word)[0] for flag, word in pairwise(words) if flag == "-S")
        assert set(keys) <= set(Params.model_fields), words


def test_the_reference_is_up_to_date():
    folder = ROOT / "docs" / "reference"
    for name, text in runpy.run_path(str(folder / "generate.py"))["pages"]().items():
        assert (folder / name).read_text() == text, "run `make docs`"


@pytest.mark.slow
def test_the_tutorial_runs_as_shown(tmp_path):
    _, *steps = re.findall(r"```\n(.*?)```", (ROOT / "docs" / "tutorial.md").read_text(), re.DOTALL)
    (tmp_path / "envrig").mkdir()
    assert "is promoted" in call(tmp_path / "envrig", "bash", "-ec", "".join(steps)).stdout
    assert (tmp_path / "desk" / "my-skills" / "prompt.txt").read_text()


@pytest.mark.slow
def test_the_example_of_an_experiment_runs_as_a_script(tmp_path):
    [code] = re.findall(r"```py\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL)
    (tmp_path / "script.py").write_text(code)
    assert "reshaped" in call(tmp_path, "python", "script.py").stdout


@pytest.mark.slow
def test_the_readmes_own_experiment_runs_as_shown(tmp_path):
    [block] = re.findall(r"```\nsource .venv/bin/activate\n(envrig init .*?)```", PAGES[0].read_text(), re.DOTALL)
    (tmp_path / "envrig").mkdir()
    assert "rollouts" in call(tmp_path / "envrig", "bash", "-ec", block).stdout
    assert (tmp_path / "my-experiment" / "data" / "report.html").is_file()
