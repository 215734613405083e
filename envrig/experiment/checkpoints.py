"""Where a training keeps what it needs to resume."""

from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.setup import Setup
from envrig.method.train.config import TrainConfig
from envrig.utils.identity import digest, source_digest


def checkpoint_folder(setup: Setup, config: TrainConfig, policy: object = None) -> Path:
    """Named for all that decides the training, so that no other one resumes from it."""
    code = [source_digest(f"envrig.method.{name}") for name in ("search", "train")]
    identity = digest(config, setup.rollout_config(), code, policy)
    return layout.home() / ".envrig" / "training" / f"{config.arm}-seed-{config.seed}-{identity}"
