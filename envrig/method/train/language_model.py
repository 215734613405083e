"""GRPO for a language model, by TRL."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import transformers
from accelerate import PartialState
from accelerate.utils import gather_object
from datasets import Dataset
from huggingface_hub import constants as hub
from peft import LoraConfig
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback
from trl import GRPOConfig

from envrig.core import Episode
from envrig.method.train.attempts import Attempt
from envrig.method.train.batched_play import BatchedPlay, PlayConfig, Rollout
from envrig.method.train.chat_template import ChatTemplate
from envrig.method.train.config import TrainConfig, Tuning
from envrig.method.train.grpo_trainer import SampleTrainer
from envrig.method.train.state import Reward, TrainState, reward_of
from envrig.utils.errors import EnvrigError

logger = logging.getLogger(__name__)


def processes() -> Any:
    """Those that Accelerate has launched, or else this one."""
    return PartialState(cpu=not torch.cuda.is_available())


def load_model(name: str, dtype: torch.dtype = torch.float32) -> tuple[Any, Any]:
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = AutoTokenizer.from_pretrained(name)
        if not tokenizer.chat_template:
            raise EnvrigError(f"'{name}' has no chat template. Name a model that was tuned on instructions.")
        return AutoModelForCausalLM.from_pretrained(name, dtype=dtype), tokenizer
    except (OSError, ValueError) as error:
        raise EnvrigError(f"cannot load the model '{name}'. Give a hub name or a folder. {error}") from error


class ModelTraining(TrainerCallback):  # type: ignore[misc]
    """One arm and seed. Our state is saved after TRL's checkpoint of the same step, so it never names half a one."""

    def __init__(self, tuning: Tuning, config: TrainConfig, playing: PlayConfig, checkpoints: Path) -> None:
        self._config, self._checkpoints, self._temperature = config, checkpoints, tuning.temperature
        self._state = TrainState.resumed(config, checkpoints / "state.json")
        bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported()
        # Weights that are trained stay in float32, since bf16 would round their small updates away.
        model, tokenizer = load_model(tuning.model, torch.bfloat16 if bf16 and tuning.lora_rank else torch.float32)
        self._player = BatchedPlay(playing, ChatTemplate(model, tokenizer))
        lora = LoraConfig(
            task_type="CAUSAL_LM", r=tuning.lora_rank, lora_alpha=2 * tuning.lora_rank, target_modules="all-linear"
        )
        hub.HF_HUB_DISABLE_TELEMETRY = True  # or TRL reports that it was used
        os.environ["TRL_EXPERIMENTAL_SILENCE"] = "1"  # its version is pinned
        transformers.set_seed(config.seed)
        self._trainer = SampleTrainer(
            model,
            reward_funcs=_verifier,
            args=self._arguments(bf16),
            train_dataset=Dataset.from_dict({"prompt": ["-"] * config.schedule.batch}),  # the curriculum has the tasks
            processing_class=tokenizer,
            callbacks=[self],
            peft_config=lora if tuning.lora_rank else None,
            rollout_func=self._roll_out,
        )
        self._trainer.remove_callback(PrinterCallback)

    def run(self) -> TrainState:
        done = self._state.step
        if done:
            logger.info("%s: resuming after step %d.", self._name, done)
        with closing(self._player):
            if not done:
                self._score_if_due()
            self._trainer.train(str(self._checkpoints / f"checkpoint-{done}") if done else None)
        return self._state

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        self._score_if_due()
        control.should_save = self._state.step < self._config.steps  # after the last, the model itself is saved

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        processes().wait_for_everyone()
        if processes().is_main_process:
            self._state.save(self._checkpoints / "state.json")
            shutil.rmtree(self._checkpoints / f"checkpoint-{self._state.step - 1}", ignore_errors=True)

    @property
    def _name(self) -> str:
        return f"{self._config.arm}, seed {self._config.seed}"

    def _arguments(self, bf16: bool) -> GRPOConfig:
        schedule, count = self._config.schedule, processes().num_processes
        if schedule.rollouts_per_step % count:
            raise EnvrigError(f"{count} processes cannot share a step's rollouts evenly. Change --batch or --group.")
        return GRPOConfig(
            output_dir=str(self._checkpoints),
            max_steps=self._config.steps,
            num_generations=schedule.group,
            per_device_train_batch_size=schedule.rollouts_per_step // count,
            learning_rate=schedule.learning_rate,
            temperature=self._temperature,
            lr_scheduler_type="constant",
            seed=self._config.seed,
            use_cpu=not torch.cuda.is_available(),
            bf16=bf16,
            activation_checkpointing=torch.cuda.is_available(),
            router_aux_loss_coef=0,  # it would be added once for each pass
            disable_dropout=True,
            logging_strategy="no",
            save_strategy="no",  # on_step_end decides
            disable_tqdm=True,
            report_to="none",
        )

    def _roll_out(self, prompts: Sequence[str], trainer: Any) -> dict[str, Any]:
        groups, size = self._state.next_groups(self._config), self._config.schedule.group
        own, episodes = self._play([attempt for group in groups for attempt in group], self._temperature)
        self._state.record_step(groups, [episodes[at : at + size] for at in range(0, len(episodes), size)])
        rewards = [reward for group in self._state.groups[-1] for reward in group.rewards if reward is not None]
        logger.info(
            "%s: step %d of %d, reward %.2f", self._name, self._state.step, self._config.steps, fmean(rewards or [0])
        )
        trainer.samples = [rollout.samples for rollout in own]
        unused = [[trainer.processing_class.eos_token_id]] * len(own)
        verdicts = [reward_of(rollout.episode) for rollout in own]
        return {"prompt_ids": unused, "completion_ids": unused, "logprobs": None, "verdict": verdicts}

    def _score_if_due(self) -> None:
        if attempts := self._state.scoring_due(self._config):
            self._state.record_scoring(episodes := self._play(attempts)[1])
            logger.info("%s: wins %d of %d scored tasks", self._name, sum(each.won for each in episodes), len(episodes))

    def _play(self, attempts: list[Attempt], temperature: float | None = None) -> tuple[list[Rollout], list[Episode]]:
        """This process's rollouts, and the episodes of all."""
        model, was_training = self._trainer.model, self._trainer.model.training
        with processes().split_between_processes(attempts) as share, self._trainer.accelerator.autocast():
            own = self._player.play(model.eval(), share, temperature)
        model.train(was_training)
        return own, gather_object([rollout.episode for rollout in own])

    def save_model(self, folder: Path) -> None:
        """Whole, so that any server loads it. The adapter is there too, for one that adds it to the base model."""
        model = self._trainer.accelerator.unwrap_model(self._trainer.model, keep_fp32_wrapper=False)
        if hasattr(model, "merge_and_unload"):
            model.save_pretrained(folder / "adapter")
            model = model.cpu().float().merge_and_unload()
        model.config.use_cache = True  # which the trainer has turned off
        model.save_pretrained(folder)
        self._trainer.processing_class.save_pretrained(folder)


def _verifier(verdict: list[Reward], **others: object) -> list[Reward]:
    """TRL gives a rollout without a reward no advantage."""
    return verdict
