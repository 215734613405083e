"""Where the calls of format 1 went, and at what price, by the params of earlier runs."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from envrig.experiment import layout
from envrig.experiment.runs import saved_runs
from envrig.experiment.shell import call
from envrig.experiment.tariffs import tariffs
from envrig.models.endpoints import OPENAI
from envrig.params import RoleSections
from envrig.runner.budget import Endpoint
from envrig.utils.errors import EnvrigError


def earlier_tariffs() -> Iterator[tuple[str, Endpoint]]:
    """The best evidence for calls of format 1, which kept no endpoint or cost: kept runs first, and the latest first.

    The present params come last, since they may name another server by now.
    """
    for text in _earlier_params():
        with suppress(YAMLError, ValidationError, EnvrigError, AttributeError):
            sections = YAML(typ="safe", pure=True).load(text)
            given = {name: section for name, section in sections.items() if name in RoleSections.model_fields}
            yield from tariffs(RoleSections.model_validate(given), default_address=OPENAI).items()


def _earlier_params() -> Iterator[str]:
    commits = ["HEAD"]
    with suppress(EnvrigError):
        commits[:0] = reversed(saved_runs().values())
    for commit in commits:
        with suppress(EnvrigError):
            yield call("git", "show", f"{commit}:./{layout.PARAMS}", folder=layout.home())
    with suppress(OSError, UnicodeError):
        yield Path(layout.home(), layout.PARAMS).read_text(encoding="utf-8-sig")
