"""An environment whose tools are its typed methods."""

import inspect
import json
from abc import abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cache, cached_property
from itertools import starmap
from typing import Any, TypeVar, get_type_hints, overload

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic_core import to_json

from envrig.core.interface import Action, Environment, Observation, Task, Tool
from envrig.utils.errors import EnvrigError, explain, suggest

Method = TypeVar("Method", bound=Callable[..., Any])
_MARK = "envrig_tool"


class ToolError(Exception):
    """Raise this in a tool to turn a call down. The agent reads the message, and plays on."""


@overload
def tool(method: Method, /) -> Method: ...
@overload
def tool(*, ends: bool = False, name: str | None = None) -> Callable[[Method], Method]: ...
def tool(
    method: Method | None = None, /, *, ends: bool = False, name: str | None = None
) -> Method | Callable[[Method], Method]:
    """Offer a method of a `ToolEnvironment` to the agent.

    Args:
        ends: A call that succeeds ends the task.
        name: What the agent calls it, if not the method's name.
    """

    def mark(method: Method) -> Method:
        if hasattr(ToolEnvironment, method.__name__):
            raise EnvrigError(
                f"envrig calls {method.__name__}() itself. Rename the method, and use @tool(name='{method.__name__}')."
            )
        if inspect.iscoroutinefunction(method):
            raise EnvrigError(f"the tool '{method.__name__}' is async. Make it a plain def that calls asyncio.run.")
        setattr(method, _MARK, (name or method.__name__, ends))
        return method

    return mark(method) if method else mark


class ToolEnvironment(Environment):
    """Define `tasks`, `start`, `verdict`, and methods marked with `@tool`.

    A tool's schema comes from its type hints and docstring. It returns text, data to show as JSON, or an Observation.
    """

    @abstractmethod
    def start(self, task: Task, seed: int) -> str:
        """Put the world in the task's first state, whatever happened before, and say what the agent sees."""

    def available(self) -> Iterable[Action] | None:
        """The calls to list for the agent now. The offline agent picks among these; a model needs no list."""
        return None

    def __setattr__(self, name: str, value: object) -> None:
        if not callable(value) and inspect.isfunction(getattr(type(self), name, None)):
            raise EnvrigError(f"self.{name} = ... would hide the method {name}(). Give the attribute another name.")
        super().__setattr__(name, value)

    def task(self, task_id: str) -> Task:
        return self._tasks_by_id.get(task_id) or super().task(task_id)

    def tools(self) -> list[Tool]:
        return [typed.tool for typed in _tools_of(type(self)).values()]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        if (opening := self.start(self.task(task_id), seed)) is None:
            raise EnvrigError("start() must return the text that the agent sees first.")
        return self._observation(opening)

    def step(self, action: Action) -> Observation:
        tools = _tools_of(type(self))
        try:
            if "(" in action.name:
                raise ToolError('Write a call as tool(argument=JSON), with text in double quotes: tool(name="x", n=2).')
            if "do" not in tools and action.command and (call := Action.parse(action.command)):
                written = json.dumps(asdict(call), ensure_ascii=False)
                raise ToolError(f"An action that is plain text is for text games. Write this one as {written}.")
            if action.name not in tools:
                raise ToolError(f"There is no tool '{action.name}'. {suggest(action.name, tools)}")
            typed = tools[action.name]
            return self._observation(getattr(self, typed.method_name)(**typed.arguments(action)), typed.ends)
        except ToolError as error:
            return self._observation(Observation(str(error), error=str(error)))

    def action_for(self, command: str) -> Action:
        return Action.parse(command) or Action(command)

    @cached_property
    def _tasks_by_id(self) -> dict[str, Task]:
        return {task.id: task for task in self.tasks()}

    def _observation(self, result: object, ends: bool = False) -> Observation:
        if result is None:
            result = "Done."
        if not isinstance(result, Observation):
            result = Observation(result if isinstance(result, str) else to_json(result).decode())
        if result.actions is None and (available := self.available()) is not None:
            result = replace(result, actions=[str(action) for action in available])
        return replace(result, done=True) if ends and not result.error else result


class _TypedTool:
    def __init__(self, method_name: str, method: Callable[..., Any]) -> None:
        self.method_name = method_name
        name, self.ends = getattr(method, _MARK)
        documented = docstring_parser.parse(inspect.getdoc(method) or "")
        about = {each.arg_name: each.description for each in documented.params}
        hints = get_type_hints(method, include_extras=True)
        fields: dict[str, Any] = {}
        for position, parameter in enumerate(list(inspect.signature(method).parameters.values())[1:]):
            if parameter.name not in hints or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise EnvrigError(f"the tool '{name}': '{parameter.name}' must be a named argument with a type hint.")
            default = ... if parameter.default is parameter.empty else parameter.default
            described: dict[str, Any] = {"description": about[parameter.name]} if parameter.name in about else {}
            # Under an alias, since a model's field cannot have every name that an argument can.
            fields[f"field{position}"] = hints[parameter.name], Field(default, alias=parameter.name, **described)
        try:
            self._model = create_model(name, __config__=ConfigDict(extra="forbid", allow_inf_nan=False), **fields)
            schema = self._model.model_json_schema()
        except PydanticUserError as error:
            raise EnvrigError(f"the tool '{name}' has an argument that JSON cannot carry: {error.message}") from error
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        self.tool = Tool(name, (documented.description or "").strip(), schema)

    def arguments(self, action: Action) -> dict[str, Any]:
        try:
            checked = self._model.model_validate(action.args)
        except ValidationError as error:
            raise ToolError(f"Bad arguments for {action.name}: {explain(error)}") from error
        return {str(field.alias): getattr(checked, name) for name, field in self._model.model_fields.items()}


@cache
def _tools_of(cls: type) -> dict[str, _TypedTool]:
    marked = {name: each for base in cls.__mro__[::-1] for name, each in vars(base).items() if hasattr(each, _MARK)}
    if not marked:
        raise EnvrigError(f"{cls.__name__} has no tool. Mark at least one method with @envrig.tool.")
    return {typed.tool.name: typed for typed in starmap(_TypedTool, marked.items())}
