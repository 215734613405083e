"""The trainer's batched play against release 0.1's, which played one episode at a time, on the same model and tasks.

Usage: python benchmarks/batched_play.py [MODEL]     (in a clone, since 0.1's agent is read from git)
"""

import subprocess
import sys
import time
from types import SimpleNamespace

import envrig
from envrig.core.layers import Variant
from envrig.method.roles import Role
from envrig.method.train.attempts import Attempt
from envrig.method.train.batched_play import BatchedPlay, PlayConfig
from envrig.method.train.chat_template import ChatTemplate
from envrig.method.train.language_model import load_model
from envrig.models.model import ModelConfig
from envrig.models.templates import load_prompts
from envrig.params import LlmParams

RELEASED = "e535763d97e03f4eac79ada05e437b3f930f0c04:envrig/training/model_agent.py"
TASKS, GROUP, STEPS = 2, 8, 4


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    model, tokenizer = load_model(name)
    env = envrig.make("alfworld")
    wrappers = [envrig.Wrapper(task_id=task.id, layers=[]) for task in env.tasks()[:TASKS]]
    attempts = [Attempt(Variant(0, wrapper, STEPS), seed) for wrapper in wrappers for seed in range(GROUP)]

    def per_step(title, play):
        started = time.perf_counter()
        steps = sum(len(episode.steps) for episode in play())
        print(f"{title}: {steps} steps in {(seconds := time.perf_counter() - started):.1f} s", flush=True)
        return seconds / steps

    agent = Role("agent", "llm", ModelConfig.of("agent", LlmParams(), load_prompts("agent")))
    player = BatchedPlay(PlayConfig(agent, lambda: envrig.make("alfworld")), ChatTemplate(model, tokenizer))
    now = per_step("batched", lambda: [each.episode for each in player.play(model, attempts, 1)])
    exec(subprocess.check_output(["git", "show", RELEASED]), vars(released := SimpleNamespace()))
    before = per_step(
        "0.1",
        lambda: [
            envrig.play(
                released.ModelAgent(model, tokenizer),
                env,
                each.variant.wrapper.task_id,
                max_steps=STEPS,
                seed=each.seed,
            )
            for each in attempts
        ],
    )
    print(f"{before / now:.1f} times as fast")


if __name__ == "__main__":
    main(*sys.argv[1:])
