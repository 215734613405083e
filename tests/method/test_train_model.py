"""The trainer for language models, on one that is made on the spot."""

import json
import random
from dataclasses import replace

import pytest
from advised import Doors
from tiny_model import tiny_model
from toys import Counting, Faulty, Touchy

import envrig
from envrig import Stage, Wrapper
from envrig.agents.llm import LlmAgent
from envrig.core.layers import Variant
from envrig.method.roles import Role
from envrig.method.train.attempts import Attempt
from envrig.method.train.config import Schedule, TrainConfig, Tuning
from envrig.models.checks import UNGUESSABLE, choice_schema
from envrig.models.model import ModelConfig
from envrig.models.templates import load_prompts
from envrig.params import LlmParams
from envrig.testing import ScriptedEndpoint

pytestmark = pytest.mark.slow  # TRL takes long to import


def playing(make_env, **llm):
    from envrig.method.train.batched_play import PlayConfig

    return PlayConfig(Role("agent", "llm", ModelConfig.of("agent", LlmParams(**llm), load_prompts("agent"))), make_env)


def rollouts(config, *wrappers, seeds=range(4), script=None):
    """With a `script`, the model is held to its replies, one for each turn."""
    from envrig.method.train.batched_play import BatchedPlay
    from envrig.method.train.chat_template import ChatTemplate

    bodies = []

    class Recording(ChatTemplate):
        def draft(self, body, *others):
            bodies.append(body)
            draft = super().draft(body, *others)
            if script:
                draft.options = [self._whole_reply(script[len(body["messages"]) // 2 - 1])]
            return draft

    model, tokenizer = tiny_model()
    player = BatchedPlay(config, Recording(model, tokenizer))
    played = player.play(model, [Attempt(Variant(0, each, 3), seed) for each in wrappers for seed in seeds], 1)
    player.close()
    return played, bodies, tokenizer


def task(task_id, *staged):
    return Wrapper(task_id=task_id, layers=[Stage(actions=list(staged))] if staged else [])


@pytest.mark.parametrize("window", [None, 6])
def test_the_cache_gives_the_logits_of_reading_each_sequence_whole(window):
    import torch

    from envrig.method.train.kv_cache import KvCache

    model, rng = tiny_model(window=window)[0], random.Random(0)
    cache, sequences = KvCache(model), dict.fromkeys(range(5), (1, 2, 3))
    for turn in range(40):
        asked = rng.sample(sorted(sequences), rng.randint(1, 5))
        for key in asked:
            kept = sequences[key][: -rng.randint(1, 4)] if turn % 7 == 6 else sequences[key]
            sequences[key] = (*kept, *rng.choices([4, 5], k=1 if turn % 3 else rng.randint(1, 6)))
        with torch.no_grad():
            for key, logits in cache.next_logits({key: sequences[key] for key in asked}, sequences).items():
                assert torch.allclose(logits, model(torch.tensor([sequences[key]])).logits[0, -1], atol=1e-4)


def test_an_episode_is_the_same_alone_and_in_a_batch_and_keeps_its_environment_to_one_thread():
    config = playing(Touchy, tool_format="constrained")
    together, alone = (rollouts(replace(config, at_once=n), task("to-1"), task("to-2", "up"))[0] for n in (8, 1))
    assert [each.samples for each in together] == [each.samples for each in alone]
    assert all(each.episode.graded for each in together) and len({tuple(each.samples) for each in together}) > 2


@pytest.mark.parametrize(
    ("tool_format", "reply"),
    [
        ("constrained", '{{"action": "{}"}}'),
        ("text", "<action>{}</action>"),
        ("native", '<tool_call>{{"name": "do", "arguments": {{"text": "{}"}}}}</tool_call>'),
    ],
)
def test_training_asks_what_the_deployed_agent_asks_and_a_stage_reads_as_its_own_steps(tool_format, reply):
    script, config = [reply.format(each) for each in ("up", "submit")], playing(Counting, tool_format=tool_format)
    asked = []

    def answer(body):
        if UNGUESSABLE in str(body):
            return UNGUESSABLE
        asked.append(body["messages"])
        return script[len(body["messages"]) // 2 - 1]

    with ScriptedEndpoint(answer) as server:
        model = envrig.Model("m", base_url=server.url, tool_format=tool_format)._with_prompts(load_prompts("agent"))
        assert envrig.play(LlmAgent(model), Counting(), "to-1").won
    [whole], bodies, _ = rollouts(config, task("to-1"), seeds=[0], script=script)
    assert whole.episode.won and [body["messages"] for body in bodies] == asked[-2:]
    [staged], [body], _ = rollouts(config, task("to-1", "up"), seeds=[0], script=script)
    assert staged.episode.won
    if tool_format == "native":
        assert json.loads(body["messages"][2]["tool_calls"][0]["function"]["arguments"]) == {"text": "up"}
    else:
        assert body["messages"] == asked[-1]


def test_only_the_models_own_choices_enter_the_loss():
    from envrig.method.train.grpo_trainer import _tensors

    played, _, tokenizer = rollouts(playing(Counting, tool_format="constrained"), task("to-5", "up", "up"))
    for episode, [sample] in played:
        batch = _tensors([sample])
        learnt = batch["completion_ids"][batch["tool_mask"] == 1]
        assert tokenizer.decode(learnt) == "".join(str(step.action)[0] for step in episode.own_steps)
        assert tokenizer.decode(batch["prompt_ids"][0]).count('{"action": "up"}') == 2
        assert {tokenizer.decode(each) for each in batch["sampling_mask"][batch["tool_mask"] == 1]} == {"dsu"}


def test_a_history_that_the_agent_rewrites_gives_a_sequence_for_each_reply():
    config = playing(Counting, tool_format="text", sampling={"max_tokens": 80})
    [(episode, samples)], bodies, _ = rollouts(config, task("to-1"), seeds=[0])
    assert episode.ending == "gave_up" and len(bodies) == 3 and len(samples) > 1
    assert sum(len(sample.chosen) for sample in samples) <= 3 * 80


class Terse:
    def __init__(self, model: envrig.Model):
        self.model = model

    def act(self, session):
        session.report_tokens(5)
        reply = self.model.generate(session.observation.text, response_format=choice_schema(["up", "down"]))
        return json.loads(reply.text)["action"]


def test_an_agent_of_ones_own_is_trained_on_its_own_prompts():
    config = playing(Counting)
    config = replace(config, agent=replace(config.agent, kind=f"{__name__}:Terse"), max_seconds=60)
    for episode, samples in rollouts(config, task("to-1"))[0]:
        assert (episode.ending, len(samples)) == ("steps", 3)


def test_a_model_that_says_nothing_has_lost():
    [(episode, _)], *_ = rollouts(playing(Counting, tool_format="text"), task("to-1"), seeds=[0], script=[""] * 3)
    assert (episode.outcome, episode.ending) == ("failure", "gave_up")


def test_an_environment_that_broke_is_replaced():
    config = replace(playing(Faulty, tool_format="constrained"), at_once=1)
    played = rollouts(config, task("to-3", "up", "up"), task("to-1"), seeds=[0])[0]
    assert [each.episode.graded for each in played] == [False, True]


@pytest.mark.parametrize("rank", [4, 0])
def test_a_model_learns_and_is_saved_as_it_was_scored(tmp_path, rank):
    from envrig.method.train.batched_play import BatchedPlay
    from envrig.method.train.chat_template import ChatTemplate
    from envrig.method.train.language_model import ModelTraining, load_model

    tiny_model(tmp_path / "tiny")
    tasks, config = Doors().tasks(), playing(Doors, tool_format="constrained")
    plan = TrainConfig("original", 0, False, [task("door-0")], tasks, tasks[-4:] * 8, 1, Schedule(12, 1, 16, 0.005, 12))
    training = ModelTraining(Tuning(str(tmp_path / "tiny"), rank, 64), plan, config, tmp_path / "checkpoints")
    state = training.run()
    assert sum(state.wins[0]) < 16 and sum(state.wins[12]) > 28
    training.save_model(tmp_path / "trained")
    model, tokenizer = load_model(str(tmp_path / "trained"))
    wins = state.wins.pop(12)
    again = BatchedPlay(config, ChatTemplate(model, tokenizer)).play(model, state.scoring_due(plan))
    assert [each.episode.won for each in again] == wins
