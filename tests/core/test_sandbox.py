import pytest
from toys import Counter, Counting

from envrig import Contract, play, wrap


def episode_with(body, seed=0):
    indented = "".join(f"    {line}\n" for line in body.splitlines())
    code = f"def filter_observation(observation, state, memory):\n{indented}"
    return play(Counter(), wrap(Counting(), Contract(code=code)), "to-1", seed=seed)


def test_files_and_variables_are_out_of_reach(tmp_path, monkeypatch):
    canary = tmp_path / "canary.txt"
    canary.write_text("tweet")
    monkeypatch.setenv("CANARY", "tweet")
    for body in (
        f"return {{'text': open({str(canary)!r}).read()}}",
        f"from pathlib import Path\nPath({str(canary)!r}).write_text('eaten')\nreturn observation",
        "import os\nreturn {'text': os.environ['CANARY']}",
    ):
        episode = episode_with(body)
        assert episode.outcome == "error"
        assert "tweet" not in repr(episode)
    assert canary.read_text() == "tweet"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("import socket", "socket"),
        ("import subprocess", "subprocess"),
        ("while True:\n    pass", "TimeoutError"),
        ("return {'text': 'x' * 10**9}", "MemoryError"),
        ("return filter_observation(observation, state, memory)", "RecursionError"),
        ("raise ValueError('my own words')", "my own words"),
        ("return (", "failed in loading"),
        ("return {'text': '', 'data': {'f': [1.5, {2}]}}", "plain data"),
    ],
)
def test_a_layer_that_fails_is_an_error_and_harms_no_later_episode(body, message):
    episode = episode_with(body)
    assert episode.outcome == "error"
    assert message in episode.error
    assert episode_with("return observation").won


def test_randomness_and_time_follow_from_the_episodes_seed():
    body = "import random, datetime\nreturn {'text': f'{random.random()} {datetime.datetime.now()}'}"
    first, again, other = (episode_with(body, seed).opening.observation.text for seed in (1, 1, 2))
    assert first == again != other


def test_next_takes_a_generator_expression_and_print_goes_nowhere(capfd):
    episode = episode_with("print('noise')\nreturn {'text': next((a for a in observation['actions'] if 'u' in a), '')}")
    assert episode.opening.observation.text == "submit"
    assert "noise" not in capfd.readouterr().out
