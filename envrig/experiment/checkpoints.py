"""Where a training keeps what it needs to resume."""

from collections.abc import Sequence
from pathlib import Path

from envrig.experiment import layout
from envrig.experiment.setup import Setup
from envrig.method.train.config import TrainConfig
from envrig.params import CONTROL, RESHAPED
from envrig.utils.errors import EnvrigError
from envrig.utils.identity import digest, source_digest


def checkpoint_folder(setup: Setup, config: TrainConfig, output: Path, policy: object = None) -> Path:
    """Named for all that decides the training, so that no other one resumes from it."""
    code = [source_digest(f"envrig.method.{name}") for name in ("search", "train")]
    identity = digest(config, setup.rollout_config(), code, output.as_posix(), policy)
    return layout.home() / ".envrig" / "training" / f"{config.arm}-seed-{config.seed}-{identity}"


def require_no_other_models(output: Path, records: Sequence[Path] = ()) -> None:
    """Their curves would be replaced. The folders that hold one of these `records` are this training's own."""
    own = {record.parent for record in records if record.exists()}
    if others := sorted({folder for arm in (CONTROL, RESHAPED) for folder in output.glob(f"{arm}-seed-*")} - own):
        raise EnvrigError(f"{others[0]} holds another training's model. Move it, or name another folder with --output.")
