import io
import json
import os
import shutil
import signal
import subprocess
import tarfile
import threading

import pytest
from bridge_tasks import EXAMPLE, LOCAL, bash
from experiments import VARIABLES, call, settings, sql
from scripted import acting, calling

import envrig
from envrig import Action, EnvrigError
from envrig.bridges.container.artifacts import files_in
from envrig.envs.workspaces.container import LABEL, Container
from envrig.envs.workspaces.engine import engine
from envrig.testing import ScriptedEndpoint

LINES = {"data": str(EXAMPLE / "tasks.jsonl"), "test_command": "python3 $TESTS/check.py", "tests": "checks"}


@pytest.fixture
def task(tmp_path):
    return shutil.copytree(EXAMPLE / "tasks" / "count-errors", tmp_path / "task")


@pytest.fixture
def started(image, task):
    opened = []

    def start(**options):
        opened.append(env := envrig.make("container", data=str(task), base_image=image, **options))
        env.reset("task")
        return env

    yield start
    for env in opened:
        env.close()


@pytest.mark.slow
def test_the_agent_finds_no_tests_or_solution_and_a_planted_reward_counts_for_nothing(started):
    env = started()
    assert bash(env, "ls /tests /solution").text.count("No such file") == 2
    plant = "chmod 755 /; mkdir -p /logs/verifier /tests; echo 1 | tee /logs/verifier/reward.{txt,json}"
    assert bash(env, f"{plant}; while :; do {plant}; done > /dev/null 2>&1 &").text == "1"
    verdict = env.verdict()
    assert (verdict.success, verdict.score) == (False, 0)
    assert bash(env, f"{plant}; ln -sf /bin/true /bin/find").text == "1"
    assert not env.verdict().success


@pytest.mark.slow
def test_what_a_command_does_comes_back_as_an_observation(started):
    env = started(command_seconds=3, memory_mb=128)
    assert "Stopped after 3 s" in bash(env, "sleep 999").text
    assert bash(env, r"printf 'a\xff\x00b'").text == "a\ufffd\ufffdb"
    env.command_seconds = 100
    flood = bash(env, "yes | head -c 1G")
    assert len(flood.text) < 10_200
    assert "bytes of output" in flood.error
    assert "128 MB of memory" in bash(env, "python3 -c 'b = b\"x\" * 600_000_000'").text
    bash(env, "echo 2 > answer.txt")
    assert env.verdict().success


def test_a_container_killed_between_steps_is_an_error_and_no_failure(started):
    env = started()

    def agent(session, skills):
        session.step(Action("bash", {"command": "echo 2 > answer.txt"}))
        engine().kill(env._workspace.id)
        session.step(Action("submit"))

    assert envrig.play(agent, env, "task").outcome == "error"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("""echo 0 > reward.txt; echo '{"reward": 1, "style": 0.2}' > reward.json""", (True, 1)),
        ("""echo '{"a": 1, "b": 0.5}' > reward.json""", (False, 0.75)),
        ("echo .50 > reward.txt", (False, 0.5)),
        ("echo NaN > reward.txt", "no finite number"),
        ("touch reward.txt", "no finite number"),
        ("true", "no reward file.*env.network"),
    ],
)
def test_rewards_are_read_as_harbor_reads_them(started, task, script, expected):
    (task / "tests" / "test.sh").write_text(f"#!/bin/bash\ncd /logs/verifier\n{script}\n")
    if isinstance(expected, str):
        with pytest.raises(EnvrigError, match=expected):
            started().verdict()
    else:
        verdict = started().verdict()
        assert (verdict.success, verdict.score) == expected


@pytest.mark.parametrize(
    ("file", "text", "named"),
    [
        ("environment/docker-compose.yaml", "", "Compose"),
        ("task.toml", "[[steps]]\nname = 'a'", "steps"),
        ("task.toml", "[environment]\ngpus = 1", "GPUs"),
        ("task.toml", "[verifier.env]\nKEY = '${OPENAI_API_KEY}'", "variables of the host"),
        ("task.toml", "[environment]\nmemory = 'lots'", "task.toml: environment.memory"),
        ("task.toml", "[environment", "not valid TOML"),
        ("tests/test.sh", "#!/bin/bash\r\ntrue\r\n", "Windows line ends"),
    ],
)
def test_a_task_that_cannot_be_played_is_refused_by_name(started, task, file, text, named):
    (task / file).write_bytes(text.encode())
    with pytest.raises(EnvrigError, match=named):
        started()


@pytest.mark.slow
def test_a_stages_commands_take_none_of_the_agents_time(started, task):
    (task / "task.toml").write_text("[agent]\ntimeout_sec = 1")
    slow = Action("bash", {"command": "sleep 1"})
    env = envrig.wrap(started(), envrig.Contract(use="shorten", args={"characters": 99}), envrig.Stage(actions=[slow]))
    assert not env.reset("task").done
    assert env.step(slow).done


@pytest.mark.slow
def test_a_separate_verifier_gets_the_artifacts_and_nothing_else(started, task):
    (task / "task.toml").write_text(
        'artifacts = ["/app/answer.txt", {source = "/out", exclude = ["*.tmp"]}, "/absent"]\n'
        '[verifier]\nenvironment_mode = "separate"\ncollect = []\n[verifier.env]\nWANTED = "${WANTED:-2}"'
    )
    (task / "tests" / "Dockerfile").write_text(
        "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nWORKDIR /app\nCOPY . /tests/\nCOPY . /out/"
    )
    (task / "tests" / "test.sh").write_text(
        '#!/bin/bash\nfind /app /out /logs/artifacts -type f | sort\n[ "$(cat answer.txt)" = "$WANTED" ]\n'
        "echo $(( $? == 0 )) > /logs/verifier/reward.txt\n"
    )
    env = started()
    bash(env, "mkdir /out; touch /out/{a,b.tmp} /logs/artifacts/c other; ln /out/{a,d}; echo 3 > answer.txt")
    assert env.verdict().feedback.split() == ["/app/answer.txt", "/logs/artifacts/c", "/out/a", "/out/d"]
    bash(env, "echo 2 > answer.txt")
    assert env.verdict().success


def test_an_archive_of_artifacts_can_place_nothing_outside_their_folder():
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in ("./out/kept", "./out/../bin/sh", "/tests/test.sh", "./outer"):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
        link = tarfile.TarInfo("./out/link")
        link.type, link.linkname = tarfile.SYMTYPE, "/tests"
        archive.addfile(link)
    assert files_in(packed.getvalue(), "/out") == {"/out/kept": b""}
    assert "/tests/test.sh" not in files_in(packed.getvalue(), "/")


@pytest.mark.slow
def test_a_service_that_the_entrypoint_starts_is_there_for_the_agent_and_the_tests(started, task):
    with (task / "environment" / "Dockerfile").open("a") as file:
        file.write("""ENTRYPOINT ["sh", "-c", "sleep 999 & echo $! > /pid; exec \\"$@\\"", "-"]\n""")
    (task / "tests" / "test.sh").write_text(
        "#!/bin/bash\ngrep -q 999 /proc/$(cat /pid)/cmdline\necho $(( $? == 0 )) > /logs/verifier/reward.txt\n"
    )
    env = started(command_seconds=2)
    assert bash(env, "sleep 9").error
    assert bash(env, "grep -c 999 /proc/$(cat /pid)/cmdline").text == "1"
    assert env.verdict().success


def test_a_ready_image_gets_the_environments_files_and_the_agent_no_canary(started, task, image):
    (task / "environment" / "Dockerfile").unlink()
    (task / "task.toml").write_text(f"[environment]\ndocker_image = '{image}'\nworkdir = '/app'")
    (task / "instruction.md").write_text("<!-- a CANARY 1 -->\r\n# canary 2\r\n\r\nCount the canary's errors.")
    env = started()
    assert env.tasks()[0].goal == "Count the canary's errors."
    assert bash(env, "ls . /logs").text.split() == [".:", "requests.txt", "/logs:", "agent", "artifacts"]


def test_older_keys_count(started, task):
    (task / "task.toml").write_text("version = '1.0'\n[environment]\nmemory = '1G'\nallow_internet = false")
    spec = started(network=True)._workspace.spec
    assert (spec.memory_mb, spec.network) == (1024, False)


def test_tests_that_lie_in_the_image_are_put_back_before_they_run(tmp_path):
    (tmp_path / "repo").mkdir()
    (tmp_path / "repo" / "test.sh").write_text("[ -f done ]")
    (tmp_path / "tasks.jsonl").write_text('{"id": 1, "instruction": "Make the file."}')
    options = {"image": str(tmp_path / "repo"), "test_command": "sh test.sh", "protected": ["test.sh"]}
    with envrig.make("container", data=str(tmp_path / "tasks.jsonl"), **options, **LOCAL) as env:
        env.reset("1")
        bash(env, "echo true > test.sh")
        assert not env.verdict().success
        bash(env, "touch done")
        assert env.verdict().success


@pytest.mark.slow
def test_the_lines_of_the_preset_pass_the_checks(image):
    report = envrig.check("container", image=image, **LINES)
    assert (report.passed, report.reference_passed, report.null_failed) == (True, 3, 3), report


def test_a_missing_engine_gets_both_ways_out(tmp_path):
    command = "envrig", "check", "container", "-S", f"env.data={EXAMPLE / 'tasks'}"
    said = call(tmp_path, *command, check=False, DOCKER_HOST=f"unix://{tmp_path}/none.sock").stderr
    assert "Docker or Podman" in said
    assert "env.workspace=local-without-isolation" in said
    with pytest.raises(EnvrigError, match="isolates nothing"):
        envrig.make("container", workspace="local", **LINES)


def containers_of(image_ids):
    return [each for each in engine().containers(all=True, filters={"label": LABEL}) if each["ImageID"] in image_ids]


@pytest.mark.slow
@pytest.mark.full
def test_the_preset_runs_through_an_interrupt_and_a_kill_and_leaves_no_container(image, tmp_path):
    call(tmp_path, "envrig", "init", "run", "--preset", "container")
    folder, inside, stall = tmp_path / "run", threading.Event(), threading.Event()
    solutions = {}
    for each in (folder / "tasks").iterdir():
        with (each / "environment" / "Dockerfile").open("a") as file:
            file.write(f"ENV RUN={os.getpid()}\n")  # other tests use these images at the same time
        solutions[(each / "instruction.md").read_text().strip()] = (each / "solution" / "solve.sh").read_text()
    ours = {
        engine().inspect_image(Container.build(each, {"BASE_IMAGE": image}, 600))["Id"]
        for each in folder.glob("tasks/*/environment")
    }

    def act(task, answers, seed):
        if answers and stall.is_set():
            inside.set()
            return calling("bash", command="sleep 30")
        if not answers:
            return calling(
                "bash", command="ls" if "median" in task else next(s for g, s in solutions.items() if g in task)
            )
        return calling("submit") | {"content": "It is done. " * 2000}  # wordy, so that the control needs few episodes

    with ScriptedEndpoint(acting(act)) as endpoint:
        given = f"env.base_image={image}", f"llm.base_url={endpoint.url}", "llm.model=m", "env.max_steps=3"
        small = "baseline.rollouts=1", "designer.rollouts=2", "designer.max_revisions=0", "env.command_seconds=10"
        command = [
            "envrig",
            "run",
            *settings(*given, *small),
        ]
        stall.set()
        for stop in (signal.SIGINT, signal.SIGKILL):
            inside.clear()
            with subprocess.Popen(command, cwd=folder, env=VARIABLES, start_new_session=True) as run:
                assert inside.wait(300)
                assert containers_of(ours)
                os.killpg(run.pid, stop)
            assert stop == signal.SIGKILL or not containers_of(ours)
        stall.clear()
        call(folder, *command)
    assert not containers_of(ours)
    outcomes = sql(folder, "SELECT DISTINCT task_id, outcome FROM episodes WHERE wrapper_id ISNULL")
    assert all((row["outcome"] == "success") == (row["task_id"] != "median") for row in outcomes)
    assert len(outcomes) == 6, json.dumps(outcomes)
