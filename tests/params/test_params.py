import shutil
import subprocess

import pytest
from experiments import ROOT

from envrig import EnvrigError
from envrig.experiment.presets import PRESETS
from envrig.params import Params
from envrig.params.file import load_params, set_params

TEMPLATE = ROOT / "envrig" / "experiment" / "template"


@pytest.fixture
def path(tmp_path):
    return shutil.copyfile(TEMPLATE / "params.yaml", tmp_path / "params.yaml")


def test_the_template_holds_the_defaults(path):
    assert load_params(path) == Params(env={"bridge": "alfworld"})


@pytest.mark.parametrize("name", ["dvc.yaml", "params.yaml", "prefect.yaml", "prefect.toml"])
def test_the_checkout_is_the_experiment_that_init_makes(name, path):
    # From git's index, since `envrig run -S` edits the file itself.
    staged = subprocess.run(["git", "show", f":{name}"], cwd=ROOT, capture_output=True, text=True)
    if staged.returncode:
        pytest.skip("needs a git checkout")
    set_params(path, (preset := PRESETS["offline"]).settings)
    assert staged.stdout == (preset.header + path.read_text() if name == path.name else (TEMPLATE / name).read_text())


def test_settings_are_typed_and_keep_the_comments(path):
    settings = ["seeds=[0, 1]", "env.train_tasks=7", "env.engine=official", "env.data=my games", "env.eval_splits=dev"]
    set_params(path, settings)
    params = load_params(path)
    assert (params.seeds, params.env.train_tasks, params.env.options) == ([0, 1], 7, {"engine": "official"})
    assert (params.env.data, params.env.eval_splits) == ("my games", ["dev"])
    assert path.read_text().count("#") == (TEMPLATE / "params.yaml").read_text().count("#")
    set_params(path, ["env.data="])
    assert not load_params(path).env.data


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seed=1", "unknown param 'seed'. Did you mean 'seeds'"),
        ("miner.max_skill=1", "miner: unknown param 'max_skill'. Did you mean 'max_skills'"),
        ("env.engin=official", "Did you mean 'engine'"),
        ("train_tasks=5", "Did you mean 'env.train_tasks'"),
        ("env.bridge=alfword", "Did you mean 'alfworld'"),
        ("seeds=5", r"seeds: expected a list .* \[0, 1, 2\] \(got 5\)"),
        ("seeds=[1, 1]", "different whole numbers"),
        ("seeds=[0,", "not valid YAML"),
        ("seeds=[\u201ca: b: c\u201d]", "not valid YAML.* curly quotes"),
        ("workers=0", "workers: .* greater than or equal to 1"),
        ("env.train_tasks=true", "env.train_tasks: .* integer"),
        ("extra_arms=[generate]", "Did you mean 'generated'"),
        ("extra_arms=[{name: original}]", "'original' is taken"),
        ("extra_arms=[{name: a, episode: wrapped}]", "Did you mean 'episodes'"),
        ("extra_arms=[{name: a, skills_from: none}]", "an arm that mines none"),
        ("extra_arms=[{name: a, episodes: wrapped, agent: {kind: llm}}]", "takes no agent"),
        ("extra_arms=[{name: a, miner: {kind: llm}}]", "say what that reads"),
        ("extra_arms=[{name: a, retrieval: random}]", "no skills to retrieve"),
        ("other_envs={more: {bridge: toy24, timeout: 5}}", "more.timeout would have no effect"),
        ("workers", "needs key=value"),
        ("workers.count=2", "'workers' is no section"),
    ],
)
def test_a_bad_setting_is_named_and_not_written(path, setting, message):
    with pytest.raises(EnvrigError, match=message):
        set_params(path, ["env.max_steps=9", setting])
    assert path.read_bytes() == (TEMPLATE / "params.yaml").read_bytes()


def test_a_file_saved_on_windows_gives_the_same_params(path):
    clean = load_params(path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert load_params(path) == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"env:\n\tmax_steps: 5\n", "line 2"),
        (b"workers: 1\nworkers: 2\n", "line 2.*duplicate"),
        (b"env:\n  max_steps:5\n", "env: .*a blank after the colon"),
        (b"", "key: value"),
        ("workers: 1".encode("utf-16"), "Save it as UTF-8"),
        (b"#" * 200_000, "larger than"),
    ],
    ids=["tab", "twice", "no-blank", "empty", "utf-16", "huge"],
)
def test_a_bad_file_names_the_place_and_the_cause(path, content, message):
    path.write_bytes(content)
    with pytest.raises(EnvrigError, match=message):
        load_params(path)


def test_a_role_inherits_the_shared_model_settings_but_not_another_models_price(path):
    shared = "llm={model: big, sampling: {temperature: 1, top_p: 0.9}, price: {input: 1, output: 2}}"
    set_params(path, [shared, "miner.llm.model=small", "miner.llm.sampling.temperature=0"])
    agent, miner = (load_params(path).llm_for(role) for role in ("agent", "miner"))
    assert (agent.model, agent.price.output) == ("big", 2)
    assert (miner.model, miner.sampling, miner.price) == ("small", {"temperature": 0, "top_p": 0.9}, None)


@pytest.mark.parametrize(
    "setting",
    ["llm.api_key=sk-secret", "llm.key_variable=sk-secret", "agent.llm.base_url=https://me:sk-secret@127.0.0.1/v1"],
)
def test_a_key_given_as_a_param_is_refused_and_not_shown(path, setting):
    with pytest.raises(EnvrigError) as refusal:
        set_params(path, [setting])
    assert "secret" not in str(refusal.value) + path.read_text()
