"""The part of `envrig train` that needs the extra `train`: each arm and seed gets its own language model."""

import gc
import logging
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.checkpoints import checkpoint_folder, require_no_other_models
from envrig.experiment.commands.command_run import command_run
from envrig.experiment.setup import Setup
from envrig.method.roles import Role
from envrig.method.train.batched_play import PlayConfig
from envrig.method.train.config import TrainConfig, Tuning
from envrig.method.train.language_model import ModelTraining, processes
from envrig.method.train.state import TrainState
from envrig.models.model import ModelConfig
from envrig.models.templates import load_prompts
from envrig.params import Params
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import data_digest

logger = logging.getLogger(__name__)


def is_main_process() -> bool:
    return bool(processes().is_main_process)


def train_models(
    setup: Setup, params: Params, tuning: Tuning, configs: Sequence[TrainConfig], output: Path
) -> list[TrainState]:
    """A model's folder has the state of its training, under the checkpoint's name. That tells a finished one."""
    agent = _agent(params, tuning.model)
    weights = data_digest(Path(tuning.model)) if Path(tuning.model).is_dir() else ""
    max_seconds = params.agent.max_seconds if agent.is_own else None
    policy = replace(tuning, concurrency=0), weights, agent.version, max_seconds
    checkpoints = [checkpoint_folder(setup, config, output, policy) for config in configs]
    records = [
        output / f"{c.arm}-seed-{c.seed}" / f"{at.name}.json" for c, at in zip(configs, checkpoints, strict=True)
    ]
    require_no_other_models(output, records)
    with setup.make_linked_env() as env:
        if env.one_at_a_time and processes().num_processes > 1:
            raise EnvrigError("this bridge's episodes share one world. Train in one process.")
        at_once = 1 if env.one_at_a_time else tuning.concurrency
    with command_run(setup, "train", ()) as runner:
        playing = PlayConfig(agent, setup.make_env, at_once, params.env.timeout, setup.make_others, max_seconds, runner)
        for config, checkpoint, record in zip(configs, checkpoints, records, strict=True):
            if not record.exists():
                _train(ModelTraining(tuning, config, playing, checkpoint), checkpoint, record)
                gc.collect()  # or the next model would have to fit beside this one
    return [TrainState.resumed(config, record) for config, record in zip(configs, records, strict=True)]


def _train(training: ModelTraining, checkpoint: Path, record: Path) -> None:
    state = training.run()
    if is_main_process():
        # Beside its final place, so that the folder appears whole or not at all.
        shutil.rmtree(draft := record.parent.with_name(f".{checkpoint.name}"), ignore_errors=True)
        training.save_model(draft)
        state.save(draft / record.name)
        draft.rename(record.parent)
        shutil.rmtree(checkpoint, ignore_errors=True)
    processes().wait_for_everyone()


def _agent(params: Params, model: str) -> Role:
    """The experiment's own if that takes a Model, and else the built-in one."""
    role = Role("agent", params.agent.kind, revision=params.agent.version)
    if role.kind == "command" or not role.takes_model:
        if role.is_own:
            logger.warning("the agent '%s' takes no envrig.Model, so this trains with the built-in one.", role.kind)
        role = Role("agent", "llm")
    llm = params.llm_for("agent").model_copy(update={"model": model})
    return replace(role, model=ModelConfig.of("agent", llm, load_prompts("agent", layout.PROMPTS)))
