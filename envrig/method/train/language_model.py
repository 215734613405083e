"""GRPO for a language model, by TRL's GRPOTrainer."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import constants as hub
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from envrig.core import Environment, Episode, Wrapper, play, wrap
from envrig.method.train.config import History, TrainConfig, reward_of, with_errors_at_the_mean
from envrig.method.train.model_agent import ModelAgent
from envrig.utils.errors import EnvrigError


class ModelTraining:
    def __init__(self, name: str, env: Environment, config: TrainConfig) -> None:
        try:
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        except (OSError, ValueError) as error:
            raise EnvrigError(f"cannot load the model '{name}'. Give a hub name or a folder. {error}") from error
        if not self._tokenizer.chat_template:
            raise EnvrigError(f"'{name}' has no chat template. Name a model that was tuned on instructions.")
        self._env, self._config, self._history = env, config, History()

    def run(self, folder: Path) -> History:
        """Train, and save the model there. It is scored before and after."""
        config, on_gpu = self._config, torch.cuda.is_available()
        settings = GRPOConfig(
            output_dir=str(folder),
            max_steps=config.steps,
            num_generations=config.group,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=config.batch * config.group,
            learning_rate=config.learning_rate,
            seed=config.seed,
            use_cpu=not on_gpu,
            bf16=on_gpu and torch.cuda.is_bf16_supported(),
            activation_checkpointing=on_gpu,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
        )
        hub.HF_HUB_DISABLE_TELEMETRY = True  # or TRL reports that it was used
        trainer = GRPOTrainer(
            self._model,
            reward_funcs=_verifier,
            args=settings,
            train_dataset=Dataset.from_dict({"prompt": ["-"] * config.batch}),  # the config picks the tasks
            processing_class=self._tokenizer,
            rollout_func=self._roll_out,
        )
        self._test(0)
        with redirect_stdout(sys.stderr):
            trainer.train()
        self._test(config.steps)
        trainer.save_model()
        return self._history

    def _roll_out(self, prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        config, step = self._config, len(self._history.groups) + 1
        groups = [
            [self._play(entry, config.seed_for(step, at, index)) for index in range(config.group)]
            for at, entry in enumerate(config.entries(step))
        ]
        self._history.groups.append([[reward_of(episode) for _, episode in group] for group in groups])
        agents, filler = [agent for group in groups for agent, _ in group], [self._tokenizer.eos_token_id]
        return {
            "prompt_ids": [agent.prompt or filler for agent in agents],
            "completion_ids": [agent.completion or filler for agent in agents],
            "env_mask": [agent.own or [0] for agent in agents],
            "logprobs": None,
            "verdict": [reward for group in self._history.groups[-1] for reward in with_errors_at_the_mean(group)],
        }

    def _test(self, step: int) -> None:
        bare = (Wrapper(task_id=task.id, layers=[]) for task in self._config.scored)
        episodes = [self._play(entry, self._config.seed_for(entry.task_id))[1] for entry in bare]
        if not any(episode.graded for episode in episodes):
            raise EnvrigError(f"every scored episode ended in an error. The first:\n{episodes[0].error}")
        self._history.wins[step] = [episode.won if episode.graded else None for episode in episodes]

    def _play(self, entry: Wrapper, seed: int) -> tuple[ModelAgent, Episode]:
        was_training, agent = self._model.training, ModelAgent(self._model.eval(), self._tokenizer)
        episode = play(agent, wrap(self._env, entry), str(entry.task_id), max_steps=self._config.max_steps, seed=seed)
        self._model.train(was_training)
        return agent, episode


def _verifier(verdict: list[float], **others: object) -> list[float]:
    return verdict
