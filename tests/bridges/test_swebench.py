import json
import shutil

import pytest
from bridge_tasks import DOCKERFILE, RECORD, bash
from experiments import ROOT, call, settings, sql
from scripted import acting, calling

import envrig
from envrig import EnvrigError, Wrapper
from envrig.bridges.swebench.grading import with_eval_script
from envrig.bridges.swebench.records import read_instances
from envrig.envs.workspaces.container import Container
from envrig.testing import ScriptedEndpoint

EXAMPLES = ROOT / "examples" / "swebench"


def test_the_agents_copy_has_no_later_history(toy_repo):
    everything = bash(
        toy_repo, "git log --all; git tag; git reflog; git cat-file --batch-all-objects --batch; cat word"
    ).text
    assert "wrong" in everything
    assert not any(word in everything for word in ("rightly", "the fix", "later"))
    assert "old.log" in bash(toy_repo, "git ls-files").text


@pytest.mark.slow
def test_only_the_patch_reaches_the_grader(toy_repo):
    bash(toy_repo, "ln -sf /bin/true /bin/grep; touch new")
    assert not toy_repo.verdict().success
    bash(toy_repo, "echo rightly > word; git commit -qam mine")
    assert toy_repo.verdict().success
    assert "+rightly" in toy_repo.verdict().details["prediction"]["model_patch"]
    bash(toy_repo, "rm -rf .git")
    assert "wrecked" in toy_repo.verdict().details["reason"]


@pytest.mark.slow
@pytest.mark.full
def test_a_change_to_compiled_code_is_built_before_the_tests(image, tmp_path):
    (tmp_path / "setup.py").write_text(
        "import shutil; assert 'bad' not in open('word.c').read(); shutil.copy('word.c', 'built')"
    )
    (tmp_path / "pytest").write_text(
        "#!/bin/sh\ngrep -q rightly built && echo PASSED test_word || echo FAILED test_word"
    )
    (tmp_path / "Dockerfile").write_text(
        DOCKERFILE.partition("RUN")[0] + "COPY setup.py pytest ./\n"
        "RUN install pytest /usr/bin && ln -sf python3 /usr/bin/python && echo wrong > word.c && git init -q "
        "&& git add -A && git commit -qm first && git tag first"
    )
    old_form = {
        "image": Container.build(tmp_path, {"BASE_IMAGE": image}, 600),
        "repo": "pallets/flask",
        "test_patch": "diff --git a/t b/t\nnew file mode 100644\n--- /dev/null\n+++ b/t\n@@ -0,0 +1 @@\n+pass\n",
    }
    (tmp_path / "toy.jsonl").write_text(json.dumps(RECORD | old_form))
    with envrig.make("swebench", data=str(tmp_path / "toy.jsonl")) as env:
        env.reset(RECORD["instance_id"])
        bash(env, "echo rightly > word.c")
        assert env.verdict().success
        bash(env, "echo bad > word.c")
        assert "does not compile" in env.verdict().details["reason"]


def test_both_file_formats_give_the_same_records(real_data):
    folder = real_data("swebench")
    instances = read_instances(str(folder / "instances.jsonl"))
    assert len(instances) == 8
    assert instances == read_instances(str(folder / "instances.parquet")) == read_instances(str(folder))
    django = with_eval_script(instances["django__django-16595"], None)
    assert "--parallel 1 migrations.test_optimizer\n" in django.eval_script
    assert django.official_image == "swebench/sweb.eval.x86_64.django_1776_django-16595:latest"


def test_what_is_learnt_from_is_not_held_out(tmp_path, image):
    for name, numbers in (("lite", (1, 2)), ("verified", (2, 3))):
        lines = (json.dumps(RECORD | {"instance_id": f"toy-{number}"}) for number in numbers)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    env = envrig.make("swebench", data=str(tmp_path / "verified.jsonl"), train_from=str(tmp_path / "lite.jsonl"))
    assert {task.id: task.split for task in env.tasks()} == {"toy-1": "train", "toy-2": "train", "toy-3": "test"}
    with pytest.raises(EnvrigError, match="no test command is known for toy/toy"):
        env.reset("toy-1")


@pytest.mark.parametrize(
    ("commands", "allowed"),
    [
        ([], False),
        (["cd /testbed && python -m pytest -q 2>&1 | tail -5", "git diff"], True),
        (["pytest", "sed -i s/a/b/ file.py"], False),
        (["pytest; echo x > file.py"], False),
        (["echo pytest"], False),
    ],
)
def test_the_papers_contract_wants_a_test_run_after_the_last_edit(commands, allowed):
    guard = envrig.Guard(EXAMPLES / "test_before_submit.json", state=lambda: {"last_exit_code": 1})
    for command in commands:
        guard.call("bash", {"command": command}, lambda name, args: "")
    assert (guard.call("submit", {}, lambda name, args: "through") == "through") == allowed


@pytest.mark.slow
def test_a_stage_breaks_the_test_runner_and_the_issue_survives(real_data, image):
    wrapper = Wrapper.load(EXAMPLES / "broken_test_runner.json")
    with envrig.wrap(envrig.make("swebench", data=str(real_data("swebench")), base_image=image), wrapper) as env:
        assert env.task(wrapper.task_id).goal in env.reset(wrapper.task_id).text
        assert "No module named 'pluggy'" in bash(env, "python -m pytest --version").text
        assert bash(env, "git status --short").text == "[No output.]"


@pytest.mark.full
@pytest.mark.slow
def test_the_pipeline_runs_on_real_instances(real_data, image, tmp_path, full):
    data = shutil.copytree(real_data("swebench"), tmp_path / "records")
    instances = read_instances(str(data)).values()

    def act(task, answers, seed):
        """Fixes the issues of one repository, and tests only when it is made to."""
        instance = next(each for each in instances if each.problem_statement.strip()[:150] in task)
        if not answers:
            fix = f"git apply <<'END'\n{instance.patch}END" if "pytest" in instance.repo else "ls"
            return calling("bash", command=fix)
        if "refused" in answers[-1]:
            return calling("bash", command="python -m unittest --help")
        # The control matches the designer's tokens, so a wordy agent needs fewer episodes for that.
        return calling("submit") | {"content": "It is done. " * 2000}

    call(tmp_path, "envrig", "init", "run", "--preset", "swebench")
    folder, contract = tmp_path / "run", Wrapper.load(EXAMPLES / "test_before_submit.json").layers[0].code
    with ScriptedEndpoint(acting(act, contract)) as endpoint:
        given = f"env.data={data}", f"env.base_image={image}", "env.train_from=null", f"llm.base_url={endpoint.url}"
        small = "seeds=[0]", "extra_arms=[]", "baseline.rollouts=1", "designer.rollouts=2", "designer.max_revisions=0"
        more = "llm.model=m", "env.max_steps=5", "designer.objective=signal", "llm.concurrency=1"
        few = () if full else ("env.train_tasks=1", "env.eval_tasks=1")
        done = call(folder, "envrig", "run", *settings(*given, *small, *more, *few))
    assert "These results are local" in done.stdout
    outcomes = sql(folder, "SELECT DISTINCT task_id, outcome FROM episodes")
    expected = {each.instance_id: "success" if "pytest" in each.repo else "failure" for each in instances}
    assert len(outcomes) == (8 if full else 2)
    assert all(row["outcome"] == expected[row["task_id"]] for row in outcomes)
    wrapped = sql(
        folder,
        """SELECT DISTINCT list(coalesce(env_action[:30], 'blocked') ORDER BY t)[2:] AS actions
        FROM steps JOIN episodes USING (episode_id) WHERE stage = 'validate' GROUP BY episode_id""",
    )
    assert wrapped == [{"actions": ["blocked", 'bash(command="python -m unitte', "submit()"]}]
    call(folder, "envrig", "export", "predictions", "out")
    lines = (folder / "out" / "reshaped-seed0-round1.jsonl").read_text().splitlines()
    assert [list(json.loads(line)) for line in lines] == [["instance_id", "model_name_or_path", "model_patch"]] * (
        1 + full
    )
