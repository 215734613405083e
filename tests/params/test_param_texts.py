"""A param never changes in silence between the user's keys and the run."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import TYPE_CHECKING

import pytest
from advised import Doors
from dvc.utils.serialize import load_yaml
from experiments import ROOT

from envrig import EnvrigError
from envrig.params.file import load_params, params_with_overrides, set_params

if TYPE_CHECKING:
    from decimal import Decimal

BRIDGE = f"{__name__}:Typed"


class Typed(Doors):
    def __init__(self, release: str | None = None, tags: list[str] = (), size: float = 0, fee: Decimal = 0, other=0):
        super().__init__()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "params.yaml").write_text("env: {bridge: toy24}\n")
    return tmp_path / "params.yaml"


@pytest.mark.parametrize(
    "text",
    ["1.10", "007", "no", "True", "1e3", "2024-01-05", "a: b", "skips step #2", "#2", "[draft] 'a", '"a" or "b"', "~"],
)
def test_a_text_setting_keeps_its_characters_for_envrig_and_for_dvc(path, text):
    keys = ["agent.version", "designer.weakness", "miner.llm.model", "gate.unsafe.7", "env.release"]
    set_params(path, [*(f"{key}={text}" for key in keys), f"env.bridge={BRIDGE}"])
    set_params(path, ["workers=3"])
    ours, dvcs = load_params(path).model_dump(), load_yaml(path)
    for key in keys:
        found = [ours, dvcs]
        for name in key.split("."):
            found = [each[name] for each in found]
        assert found == [text, text], key


def test_texts_in_lists_and_sections_keep_their_characters_and_numbers_stay_numbers(path):
    env = f"env={{bridge: '{BRIDGE}', tags: [1.10, 007], size: 1.10, fee: 2}}"
    params = params_with_overrides(
        path, [env, "env.other=a #b", "agent.command=[run, 1.10, true, null]", "llm={model: 1e3}"]
    )
    assert params.env.options == {"tags": ["1.10", "007"], "size": 1.1, "fee": 2, "other": "a #b"}
    assert (params.agent.command, params.llm.model) == (["run", "1.10", "true", "null"], "1e3")


def test_a_setting_may_still_be_quoted_or_null_and_code_keeps_its_lines(path):
    code = "def measure(steps):\n    return 0  # none"
    settings = [f"agent.version={json.dumps('a: 1')}", "llm.model='it''s'", "env.data=null", f"designer.measure={code}"]
    params = params_with_overrides(path, settings)
    assert (params.agent.version, params.llm.model, params.env.data) == ("a: 1", "it's", "")
    assert params.designer.measure == code


def test_texts_in_the_file_keep_their_characters_also_when_it_is_rewritten(path):
    env = f"env:\n  bridge: {BRIDGE}\n  release: 2024-01-05\n  eval_splits: [007]\n"
    path.write_text(f"{env}agent:\n  version: &v 1.10  # mine\nllm:\n  model: small #cheap\n")
    for settings in ([], ["workers=3"]):
        set_params(path, settings) if settings else None
        params = load_params(path)
        assert (params.agent.version, params.llm.model) == ("1.10", "small")
        assert (params.env.options, params.env.eval_splits) == ({"release": "2024-01-05"}, ["007"])
    assert "# mine" in path.read_text()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("skips step #2 of the policy", "designer.weakness would end at the #.* in quotes"),
        ("#2 is skipped", "designer.weakness would end at the #"),
        ("\u201cskips a step\u201d", "designer.weakness is in curly quotes"),
        ("skips: a step", ".*quote a text that has a colon"),
    ],
)
def test_a_value_that_yaml_would_cut_or_misread_is_named(path, value, cause):
    path.write_text(f"{path.read_text()}designer:\n  weakness: {value}\n")
    with pytest.raises(EnvrigError, match=f"line 3: {cause}"):
        load_params(path)


def test_a_setting_changes_its_own_line_alone(path):
    template = Path(shutil.copyfile(ROOT / "envrig/experiment/template/params.yaml", path)).read_text()
    set_params(path, ["rounds=2"])
    assert path.read_text() == template.replace("rounds: 1 ", "rounds: 2 ")
