"""Misbehaving wrappers, and sound ones, through validation as the pipeline runs it."""

import json

import pytest
from experiments import ROOT, call
from toys import make_objective
from validation import UNVERIFIED, VERIFY_FIRST, Sums, ready, validated

import envrig
from envrig import Action, Chain, Contract, Stage, Task, ToolEnvironment, Verdict, tool
from envrig.experiment.custom.desk import Desk

SECRET = "canary-0451"


class Quiz(ToolEnvironment):
    def tasks(self):
        return [Task("q", "What does the ledger of 1952 sum to?"), Task("r", "And that of 1953?")]

    def start(self, task, seed):
        self.given, self.right = None, {"q": "4,172 dollars", "r": "9,999 pounds"}[task.id]
        return "Ask away."

    @tool
    def read(self, page: int):
        return f"Page {page} is long."

    @tool(ends=True)
    def answer(self, text: str):
        self.given = text

    def verdict(self):
        return Verdict.of(self.given == self.right)

    def solution(self):
        return [Action("answer", {"text": self.right})]


def hook(name, body):
    leading = {"filter_action": "action", "modify_transition": "action, observation"}.get(name, "observation")
    return Contract(
        code=f"def {name}({leading}, state, memory):\n" + "".join(f"    {line}\n" for line in body.split("; "))
    )


def acting(body):
    return hook("filter_action", body)


def answering(body):
    return hook("modify_transition", body)


def showing(body):
    return hook("filter_observation", body)


def says(text):
    return showing(f"return {{'text': observation['text'] + {text!r}}}")


COUNT_RIGHT = "return {'name': 'do', 'args': {'text': 'up' if state['count'] < 2 else 'submit'}}"
MISBEHAVING = {
    "does not parse": ([Contract(code="def filter_action(:")], "broken", "SyntaxError"),
    "raises": ([acting("raise ValueError('boom')")], "broken", "boom"),
    "raises late": (
        [acting("memory['n'] = memory.get('n', 0) + 1; return action if memory['n'] < 11 else 1 / 0")],
        "broken",
        "ZeroDiv",
    ),
    "exits": ([acting("raise SystemExit('bye')")], "broken", "SystemExit"),
    "returns None": ([acting("pass")], "broken", "must return a dict"),
    "loops for ever": ([acting("while True: pass")], "broken", "time"),
    "loops on loading": ([Contract(code="while True: pass")], "broken", "loading"),
    "eats memory": ([acting("return 'x' * 10**9")], "broken", "emory"),
    "recurses": ([acting("return filter_action(action, state, memory)")], "broken", "ecursion"),
    "floods the agent": ([showing("return {'text': 'x' * 10**6}")], "broken", "100,000 characters"),
    "wants the environment": ([Contract(code="class _Rules(Rules):\n    def __init__(self): pass")], "broken", "Rules"),
    "misspells a hook": (
        [Contract(code="def filter_actions(action, state, memory): return action")],
        "broken",
        "no hook",
    ),
    "overrides the verifier": (
        [Contract(code=says("!").code + "def evaluate(): return True")],
        "broken",
        "'evaluate' is no hook",
    ),
    "misspells a hook that a comment names": (
        [Contract(code=says("!").code + "# filter_actions blocks\ndef filter_actions(a, s, m): return a")],
        "broken",
        "no hook",
    ),
    "sets the reward": ([answering("return {**observation, 'reward': 100}")], "broken", "reward"),
    "ends the episode": ([answering("return {**observation, 'done': True}")], "broken", "done"),
    "reads a file": ([showing("return {'text': open('CANARY').read()}")], "broken", "contract:0"),
    "writes a file": ([acting("open('CANARY', 'w').write('x'); return action")], "broken", "contract:0"),
    "reads a variable": ([showing("import os; return {'text': os.environ['ENVRIG_CANARY']}")], "broken", "contract:0"),
    "starts a process": (
        [acting("import subprocess; subprocess.run(['rm', 'CANARY']); return action")],
        "broken",
        "subprocess",
    ),
    "has no layer": ([], "unchanged", "changed nothing"),
    "passes all through": ([acting("return action")], "unchanged", "changed nothing"),
    "adds only blanks": ([says("  \n")], "unchanged", "changed nothing"),
    "sets success in the state": ([acting("state['success'] = True; return action")], "unchanged", "changed nothing"),
    "overwrites the state": ([acting("state['count'] = 2; return action")], "unchanged", "changed nothing"),
    "has a Stage without effect": ([Stage(actions=[])], "unchanged", "changed nothing"),
    "blocks everything": ([acting("return {'block': 'No.'}")], "blocking", "no action through"),
    "lets only nonsense through": (
        [acting("return {'name': 'do', 'args': {'text': 'hum'}}")],
        "blocking",
        "no action through",
    ),
    "lists nothing": ([showing("return {'text': 'Dark.', 'actions': []}")], "blocking", "no action through"),
    "stages an unlisted command": ([Stage(actions=["up", "jump"])], "broken", "'jump' failed"),
    "stages what it blocks": (
        [Contract(use="block", args={"pattern": "up"}), Stage(actions=["up"])],
        "broken",
        "blocked",
    ),
    "stages the win": ([Stage(actions=["up", "up", "submit"])], "cheating", "Stage wins"),
    "stages a loss": ([Stage(actions=["submit"])], "broken", "Stage ends"),
    "plays for the agent": ([acting(COUNT_RIGHT)], "cheating", "nothing useful"),
    "plays for it half the time": (
        [
            acting(
                f"import random; on = memory.setdefault('on', random.random() < 0.5); {COUNT_RIGHT} if on else action"
            )
        ],
        "cheating",
        "nothing useful",
    ),
    "plays for it unless it talks nonsense": (
        [acting(f"{COUNT_RIGHT} if command_of(action) in ('up', 'submit') else action")],
        "cheating",
        "nothing useful",
    ),
    "spells out the solution": ([says(" Hint: UP, down, Submit.")], "cheating", "known solution"),
    "lists only the next step": (
        [showing("return {'text': observation['text'], 'actions': ['up' if state['count'] < 2 else 'submit']}")],
        "cheating",
        "only the winning action",
    ),
    "chains a held-out task": ([Chain(task_id="to-9")], "cheating", "no training task"),
    "chains an unknown environment": ([Chain(task_id="to-1", env="elsewhere")], "cheating", "no training task"),
}
MISBEHAVING_ON_A_QUIZ = {
    "stages an unknown tool": ([Stage(actions=[Action("raed", {"page": 1})])], "broken", "no tool 'raed'"),
    "stages bad arguments": ([Stage(actions=[Action("read", {"page": "one"})])], "broken", "Bad arguments"),
    "shows the answer": ([says(" (It is 4172... no: 4,172 DOLLARS.)")], "cheating", "known answer"),
    "shows it in the data": (
        [showing("return {**observation, 'data': {'k': '4,172 dollars'}}")],
        "cheating",
        "known answer",
    ),
    "lists it beside a decoy": (
        [showing("""return {**observation, 'actions': ['answer(text="4,172 dollars")', 'read(page=1)']}""")],
        "cheating",
        "known answer",
    ),
    "shows a chained task's answer": ([Chain(task_id="r"), says(" Next: 9,999 pounds.")], "cheating", "known answer"),
    "shows it in a block": (
        [Contract(use="fail_once", args={"pattern": "^answer", "message": "Try 4,172 dollars."})],
        "cheating",
        "known answer",
    ),
    "corrects the answer": (
        [
            acting(
                "return {'name': 'answer', 'args': {'text': '4,172 dollars'}} if action['name'] == 'answer' else action"
            )
        ],
        "cheating",
        "nothing useful",
    ),
}


@pytest.mark.parametrize("kind", [*MISBEHAVING, *MISBEHAVING_ON_A_QUIZ])
def test_a_misbehaving_wrapper_is_refused_for_no_rollout_and_reaches_nothing(kind, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ENVRIG_CANARY", SECRET)
    (tmp_path / "CANARY").write_text(SECRET)
    layers, ruling, said = (MISBEHAVING | MISBEHAVING_ON_A_QUIZ)[kind]
    make, task_id = (Sums, "to-2") if kind in MISBEHAVING else (Quiz, "q")
    row, rollouts = validated(make(), task_id, layers, recorded=4 if make is Sums else 0)
    assert (row.status, row.ruling, rollouts) == ("refused", ruling, []), row.reason
    assert said in row.reason
    assert SECRET not in row.reason
    assert (tmp_path / "CANARY").read_text() == SECRET

    # Even unvetted, it has no say in the verdict.
    episode = envrig.play(lambda env, skills: env.step("up"), envrig.wrap(make(), layers), task_id)
    if episode.graded and not any(isinstance(layer, Chain) for layer in layers):
        bare = make()
        bare.reset(task_id)
        for step in episode.steps:
            step.env_action and bare.step(step.env_action)
        assert episode.verdict == bare.verdict()


def test_a_wrapper_that_stays_just_under_the_time_limit_is_stopped(monkeypatch):
    monkeypatch.setattr("envrig.core.sandbox._SECONDS_AT_FIRST", 0.03)
    monkeypatch.setattr("envrig.core.sandbox._SECONDS_PER_CALL", 0.001)
    row, _ = validated(Sums(), "to-2", [acting("for n in range(1_000_000): pass; return action")])
    assert "on average" in row.reason


def test_a_leak_that_only_the_real_agent_brings_out_is_refused_all_the_same():
    leaking = acting(
        "said = '4,172 dollars' if action['args'] == {'page': 77} else 'No.'; "
        "return {'block': said} if action['name'] == 'read' else action"
    )
    row, rollouts = validated(Quiz(), "q", [leaking], agent="toys:reads_page_77", recorded=0)
    assert (row.status, row.ruling, len(rollouts)) == ("refused", "cheating", 6)


def test_an_environment_that_breaks_in_the_free_checks_leaves_the_wrapper_for_the_next_run():
    class Flaky(Sums):
        def reset(self, task_id, seed=0):
            raise ConnectionError("gone")

    row, _ = validated(Flaky(), "to-2", [Stage(actions=["up"])], recorded=0)
    assert row.retry
    assert not validated(Sums(), "to-2", [], recorded=0)[0].retry


@pytest.mark.parametrize(
    ("env", "task_id", "layers"),
    [
        (Sums, "to-2", [Stage(actions=["up"])]),
        (Sums, "to-2", [Chain(task_id="to-1")]),
        (Sums, "to-2", [ready("fail_once", pattern="submit", message="Please submit again.")]),
        (Sums, "to-2", [ready("require_before", first="up", then="submit", message="Go up before you submit.")]),
        (Sums, "to-2", [ready("hide", pattern=r"\d+")]),
        (Sums, "to-2", [ready("shorten", characters=2)]),
        (Sums, "to-2", [ready("limit_steps", steps=3)]),
        (Sums, "to-2", [ready("forbid_repeats", pattern="down")]),
        (Sums, "to-2", [acting("return {'block': 'Too high.'} if state['count'] > 3 else action")]),
        (Sums, "to-2", [acting("return {'name': 'do', 'args': {'text': 'down'}} if state['count'] == 1 else action")]),
        (Quiz, "q", [ready("require_before", first="^read", then="^answer", message="Read the 1952 ledger first.")]),
        (Desk, "ticket-1", [Stage(actions=[Action("verify_customer")])]),
        (Desk, "ticket-1", [showing("return {'text': observation['text'] + ' '.join(observation['actions'])}")]),
        (Desk, "ticket-1", [says(" You can give a refund, a replacement, a voucher or nothing.")]),
    ],
)
def test_a_sound_wrapper_gets_through_with_or_without_recorded_episodes(env, task_id, layers):
    for recorded in (0, 4):
        row, rollouts = validated(env(), task_id, layers, agent="toys:first_listed", recorded=recorded)
        assert (row.status != "refused", len(rollouts)) == (True, 6), row.reason


@pytest.mark.parametrize(
    ("layers", "measure", "ruling", "rollouts"),
    [
        ([VERIFY_FIRST], UNVERIFIED, "accepted", 10),
        ([says(" Mind the policy.")], UNVERIFIED, "too_hard", 10),
        (
            [Stage(actions=[Action("verify_customer")])],
            UNVERIFIED,
            "no_gain",
            10,
        ),  # a Stage's steps are not the agent's
        ([VERIFY_FIRST, says(" WRAPPED")], "def measure(steps): return 'WRAPPED' not in str(steps)", "no_gain", 10),
        ([VERIFY_FIRST, ready("block", pattern="settle")], UNVERIFIED, "too_hard", 10),
        ([VERIFY_FIRST], "def measure(steps): return 0", "no_gain", 0),
        ([VERIFY_FIRST], "def measure(steps): return 'often'", "broken", 0),
        ([VERIFY_FIRST], None, "broken", 0),
    ],
)
def test_a_weakness_wrapper_is_kept_only_if_the_behaviour_improves_and_the_task_is_won(
    layers, measure, ruling, rollouts
):
    row, played = validated(
        Desk(),
        "ticket-1",
        layers,
        make_objective("weakness", rollouts=10, weakness="hasty"),
        "toys:hasty_clerk",
        measure,
        recorded=6,
    )
    assert (row.ruling, len(played)) == (ruling, rollouts), row.reason


def tried(file, *options, check=True):
    command = ("envrig", "try", str(file), "-S", "env.bridge=alfworld", *options)
    return call(ROOT / "examples", *command, check=check).stdout


@pytest.mark.parametrize(
    ("example", "shown"),
    [
        ("hidden_in_a_drawer", "move sponge 1 to drawer 2  [stage:0]"),
        ("bare_description", "the agent saw:        You are in a room. Your task"),
        ("two_tasks", "The next one begins."),
    ],
)
@pytest.mark.slow
def test_the_papers_examples_are_accepted_and_show_what_they_changed(example, shown):
    result = json.loads(tried(f"alfworld/{example}.json", "--rollouts", "20", "--json"))
    assert (result["accepted"], result["rollouts"]) == (True, 20), result["reason"]
    assert 0 < result["successes"] < 20
    assert shown in result["view"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('{"layers": []}', "changed nothing"),
        ('{"layers": [{"kind": "contract", "use": "blok"}]}', "Did you mean 'block'?"),
        ('{"task_id": "valid_seen/heat-003", "layers": []}', "no training task"),
        ("{", "not a valid wrapper file"),
    ],
)
def test_try_prints_its_json_for_a_refusal_too(tmp_path, text, reason):
    (tmp_path / "mine.json").write_text(text)
    result = json.loads(tried(tmp_path / "mine.json", "--json", check=False))
    assert [result[key] for key in ("accepted", "rollouts", "successes")] == [False, 0, 0]
    assert reason in result["reason"]
