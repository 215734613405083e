"""An experiment as a Python object. The CLI calls the same methods."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import polars as pl
from pydantic_core import PydanticSerializationError, to_json

from envrig.experiment import layout
from envrig.experiment.child_process import call_in_folder
from envrig.experiment.commands.audit import audit_bank
from envrig.experiment.commands.banks import export_skills
from envrig.experiment.commands.evaluate import evaluate_agent
from envrig.experiment.commands.promote import promote
from envrig.experiment.commands.try_wrapper import Tried, try_wrapper
from envrig.experiment.create import create_experiment
from envrig.experiment.forecast import Forecast
from envrig.experiment.journal_files import recorded_request
from envrig.experiment.kept import AnyPath, Evaluation, Run
from envrig.experiment.presets import preset_named
from envrig.experiment.run import estimate_run, run_experiment
from envrig.experiment.runs import named_stores, saved_runs
from envrig.experiment.setup import Setup
from envrig.experiment.status import Status, read_statuses
from envrig.experiment.unfinished import current_store
from envrig.method.gate.audit import Effect
from envrig.method.gate.promotions import Decision
from envrig.params import Params
from envrig.params.file import params_with_overrides
from envrig.results.store.query import query_frame
from envrig.utils.errors import EnvrigError

Settings = Mapping[str, Any] | Sequence[str]
_T = TypeVar("_T")


class Experiment:
    """An experiment folder. It works from any folder, in a script or in Jupyter.

    Whatever runs your code does so in a new process that works in the folder. So an edit counts at once, and a
    relative path, in your code or in an argument here, is relative to that folder. Each `params` is a mapping such as
    `{"env.train_tasks": 12}`, or a list such as `["env.train_tasks=12"]`.
    """

    def __init__(self, folder: AnyPath = ".") -> None:
        self.folder = Path(folder).expanduser().resolve()
        layout.require_experiment(self.folder, "make one with `envrig init DIR` or `Experiment.create`")

    def __repr__(self) -> str:
        return f"Experiment({str(self.folder)!r})"

    @classmethod
    def create(cls, folder: AnyPath, preset: str = "offline") -> Self:
        """Make a new experiment folder, as `envrig init` does."""
        create_experiment(Path(folder).expanduser(), preset_named(preset))
        return cls(folder)

    def run(self, params: Settings = (), *, name: str | None = None, yes: bool = False) -> Run:
        """Write these params, run the stages that are out of date, and keep the run.

        Args:
            params: They stay in params.yaml. If one is refused, none is written.
            name: To keep the run under. By default run1, run2 and so on.
            yes: At a terminal, do not ask before a first run on a hosted model.
        """
        return Run(self.folder, self._call(run_experiment, _settings(params), name, yes))

    def estimate(self, params: Settings = ()) -> Forecast:
        """Say what a run would cost, and change no file. Print the result, or read its frame `stages`."""
        return self._call(estimate_run, _settings(params))

    def evaluate(
        self, name: str, params: Settings = (), *, skills: AnyPath | None = None, rollouts: int = 1, yes: bool = False
    ) -> Evaluation:
        """Play the scored tasks and nothing else, as `envrig eval` does. `params` hold for this call alone."""
        store = self._call(evaluate_agent, _settings(params), name, skills and Path(skills), rollouts, yes)
        return Evaluation(name, self.folder / store)

    def runs(self) -> dict[str, Run]:
        """The kept runs by name, oldest first, and then the evaluations and those that came with a clone."""
        return {name: Run(self.folder, name) for name in (*saved_runs(self.folder), *named_stores(self.folder))}

    def status(self) -> Status:
        """How far the present or the last run has come, as `envrig status` says."""
        return self._call(read_statuses)[0]

    def sql(self, query: str) -> pl.DataFrame:
        """Query the present store, with what was imported or audited since the last run, as `envrig sql` does."""
        if (self.folder / layout.PLAYED).exists():  # a run has not finished
            return self._call(_query_current, query)
        return query_frame(self.folder / layout.STORE, query)

    def request(self, call_id: str) -> dict[str, Any]:
        """The whole request of a row of `llm_calls`, with secrets masked."""
        return self._call(recorded_request, call_id)

    def try_wrapper(self, file: AnyPath, rollouts: int | None = None, params: Settings = ()) -> Tried:
        """Check a wrapper and roll it out, as `envrig try` does. `params` hold for this call alone."""
        return self._call_with(params, try_wrapper, Path(file), rollouts)

    def audit(self, bank: AnyPath | None = None, output: AnyPath = "pruned", params: Settings = ()) -> list[Effect]:
        """Test each skill on dev tasks, as `envrig audit` does. `params` hold for this call alone."""
        return self._call_with(params, audit_bank, bank and Path(bank), Path(output), False)

    def promote(self, bank: AnyPath | None = None, params: Settings = ()) -> Decision:
        """Put a bank before the gate, as `envrig promote` does. `params` hold for this call alone."""
        return self._call_with(params, promote, bank and Path(bank))

    def export_skills(self, folder: AnyPath, arm: str | None = None, seed: int | None = None) -> Path:
        """Write a bank as Agent Skills, as `envrig export skills` does, and return its folder."""
        self._call(export_skills, layout.STORE, Path(folder), arm, seed)
        return self.folder / folder

    def _call_with(self, params: Settings, function: Callable[..., _T], *arguments: object) -> _T:
        """The function gets the Setup of these params first."""
        return cast(_T, self._call(_with_setup, _settings(params), function, *arguments))

    def _call(self, function: Callable[..., _T], *arguments: object) -> _T:
        return call_in_folder(self.folder, function, *arguments)


class _ExperimentHere(Experiment):
    def _call(self, function: Callable[..., _T], *arguments: object) -> _T:
        return function(*arguments)


def experiment_here() -> Experiment:
    """For the CLI, whose process works in the folder already and ends with the command."""
    layout.require_experiment()
    return _ExperimentHere()


def _query_current(query: str) -> pl.DataFrame:
    with current_store() as store:
        return query_frame(store, query)


def _with_setup(settings: Sequence[str], function: Callable[..., _T], *arguments: object) -> _T:
    return function(Setup(params_with_overrides(layout.PARAMS, settings)), *arguments)


def _settings(params: Settings) -> list[str]:
    if not isinstance(params, Mapping):
        return [params] if isinstance(params, str) else list(params)
    try:
        return [f"{key}={to_json(value).decode()}" for key, value in _flattened(params)]
    except PydanticSerializationError as error:
        raise EnvrigError(
            f"params hold plain data, and stages run in processes of their own ({error}). Put your class or function "
            'in a file in the experiment folder, with %%writefile in Jupyter, and name it as "module:name".'
        ) from error


def _flattened(params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """`{"env": {"max_steps": 9}}` sets that one key, and leaves the rest of the section."""
    for key, value in params.items():
        is_section = key in Params.model_fields and hasattr(Params.model_fields[key].annotation, "model_fields")
        if is_section and isinstance(value, Mapping):
            yield from ((f"{key}.{inner}", each) for inner, each in value.items())
        else:
            yield key, value
