"""A running OpenEnv server. Its protocol is four JSON messages, and its own client takes seconds to import."""

import json
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import httpx2
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from envrig import TEXT_TOOL, Action, Environment, EnvrigError, Observation, Task, Tool, Verdict
from envrig.core.rules import EpisodeStats, SuccessRule
from envrig.utils.errors import UnavailableError, require_plain_address

_LISTS = ("actions", "legal_actions", "admissible_commands")
_MAX_BYTES = 100 << 20
_CAPACITY_WAIT_SECONDS = 20  # a session that has just closed may still count


class _ServerError(EnvrigError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"the OpenEnv server answered {code}: {message}")
        self.code = code


class OpenEnv(Environment):
    """Each environment holds one session of the server.

    Args:
        url: Such as http://127.0.0.1:8000.
        success: The rule for success, such as `terminated and reward > 0`.
        goal: What the agent is asked to do.
        resets: The arguments of reset for each task, with its own `goal` if it has one. Default: a seed each.
        task_seeds: How many seeds to make tasks of, without `resets`.
        exact: The same reset and actions always give the same observations. The offline miner needs that.
    """

    def __init__(
        self,
        url: str = "",
        success: str = "",
        goal: str = "Earn as much reward as you can.",
        resets: list[dict[str, Any]] | None = None,
        task_seeds: int = 100,
        exact: bool = False,
    ) -> None:
        self._url = require_plain_address(url, "env.url", "http://HOST:PORT").rstrip("/")
        self._rule, self._goal, self.replays_exactly = SuccessRule(success), goal, exact
        if resets and not all(isinstance(each, dict) for each in resets):
            raise EnvrigError("env.resets must be a list of arguments for reset, such as [{seed: 1}, {seed: 2}].")
        resets = resets or [{"seed": seed} for seed in range(task_seeds)]
        self._resets = {_task_id(each): each for each in resets}
        if len(self._resets) < len(resets):
            raise EnvrigError("two entries of env.resets have the same arguments, and so would be the same task.")
        self._open = ExitStack()
        self._socket: ClientConnection | None = None
        self._stats = EpisodeStats()
        self._listed: list[str] | None = None

    def tasks(self) -> list[Task]:
        _ = self._schema  # an absent server should stop a run before it starts
        return [self.task(task_id) for task_id in self._resets]

    def task(self, task_id: str) -> Task:
        if task_id not in self._resets:
            raise EnvrigError(f"there is no task '{task_id}'. tasks() lists the ids.")
        return Task(task_id, self._resets[task_id].get("goal", self._goal))

    def tools(self) -> list[Tool]:
        if self._is_mcp:
            return self._mcp_tools
        step = Tool("step", "Take one step.", self._schema)
        return [step] if not self._only_field else [TEXT_TOOL, step] if self._has_options else [TEXT_TOOL]

    def reset(self, task_id: str, seed: int = 0) -> Observation:
        self.tools()  # asking for them is a step, which must not be the episode's
        self._stats = EpisodeStats()
        return self._observe(self._reset_once_admitted(self.task(task_id).id))

    def step(self, action: Action) -> Observation:
        try:
            reply = self._exchange("step", self._payload(action))
        except _ServerError as error:
            if error.code != "VALIDATION_ERROR":
                raise
            return Observation(f"Bad action: {error}", self._listed, error=str(error))
        self._stats.add(float(reply.get("reward") or 0))
        seen = self._observe(reply)
        return _as_tool_result(seen, reply["observation"]) if self._is_mcp else seen

    def verdict(self) -> Verdict:
        return self._rule.verdict(self._stats)

    def close(self) -> None:
        if self._socket:
            with suppress(WebSocketException, OSError):
                self._socket.send(json.dumps({"type": "close"}))
        self._open.close()
        self._socket = None

    @cached_property
    def _schema(self) -> dict[str, Any]:
        try:
            schema: dict[str, Any] = httpx2.get(f"{self._url}/schema", timeout=30).raise_for_status().json()["action"]
        except (httpx2.HTTPError, ValueError, KeyError) as error:
            raise EnvrigError(
                f"no OpenEnv server answers at {self._url}: {error}. Start it, or set env.url."
            ) from error
        schema["properties"].pop("metadata", None)
        return schema

    @property
    def _is_mcp(self) -> bool:
        return {"tool_name", "arguments"} <= self._schema["properties"].keys() and "type" in self._schema["properties"]

    @cached_property
    def _mcp_tools(self) -> list[Tool]:
        try:
            self._reset_once_admitted(next(iter(self._resets)))
            listed = self._exchange("step", {"type": "list_tools"})["observation"]["tools"]
        finally:
            self.close()
        return [Tool(each["name"], each["description"], each["input_schema"]) for each in listed]

    @property
    def _has_options(self) -> bool:
        return len(self._schema["properties"]) > 1

    @property
    def _only_field(self) -> str | None:
        """An action with one required field is played as a command."""
        required = self._schema.get("required", [])
        return required[0] if len(required) == 1 and not self._is_mcp else None

    def _payload(self, action: Action) -> dict[str, Any]:
        field = self._only_field
        if self._is_mcp:
            return {"type": "call_tool", "tool_name": action.name, "arguments": action.args}
        if action.name == "step" and (self._has_options or not field):
            return action.args
        if not field or action.command is None:
            raise _ServerError("VALIDATION_ERROR", f"use the tool {self.tools()[0].name}; see its schema.")
        if self._schema["properties"][field].get("type") != "string":
            with suppress(ValueError):
                return {field: json.loads(action.command)}
        return {field: action.command}

    def _reset_once_admitted(self, task_id: str) -> dict[str, Any]:
        arguments = {key: value for key, value in self._resets[task_id].items() if key != "goal"}
        deadline = time.monotonic() + _CAPACITY_WAIT_SECONDS
        while True:
            try:
                return self._exchange("reset", arguments)
            except _ServerError as error:
                self.close()
                if error.code != "CAPACITY_REACHED":
                    raise
                if time.monotonic() > deadline:
                    advice = "Raise its max_concurrent_envs, or set `workers` and `llm.concurrency` to 1."
                    raise UnavailableError(f"{error} {advice}") from error
                time.sleep(0.2)

    def _exchange(self, kind: str, data: dict[str, Any]) -> dict[str, Any]:
        try:
            if self._socket is None:
                address = f"ws{self._url.removeprefix('http')}/ws"
                self._socket = self._open.enter_context(connect(address, max_size=_MAX_BYTES, ping_interval=None))
            with suppress(WebSocketException):  # a full server says why, and disconnects before we have sent
                self._socket.send(json.dumps({"type": kind, "data": data}))
            reply = json.loads(self._socket.recv())
        except (WebSocketException, OSError) as error:
            raise EnvrigError(f"lost the OpenEnv server at {self._url}: {error}") from error
        answer: dict[str, Any] = reply["data"]
        if reply["type"] == "error":
            raise _ServerError(answer.get("code", "an error"), f"{answer.get('message')} {answer.get('errors', '')}")
        return answer

    def _observe(self, reply: dict[str, Any]) -> Observation:
        seen, stats, done = reply["observation"], self._stats, bool(reply.get("done"))
        stats.info, stats.observation = seen.pop("metadata", None) or {}, seen
        stats.truncated = done and bool(seen.get("truncated"))
        stats.terminated = done and not stats.truncated
        listed = next((seen[key] for key in _LISTS if isinstance(seen.get(key), list)), None)
        self._listed = [str(each) for each in listed] if listed is not None and self._only_field else None
        text = seen["text"] if isinstance(seen.get("text"), str) else json.dumps(seen, ensure_ascii=False)
        return Observation(text, self._listed, done=done)


def _as_tool_result(seen: Observation, call: dict[str, Any]) -> Observation:
    match call:
        case {"error": {"error_type": "transport_error", "message": message}}:
            raise EnvrigError(f"the OpenEnv server could not reach its tool: {message}")
        case {"error": {"message": str(message)}}:
            return replace(seen, text=message, error=message)
        case {"result": {"content": [_, *_] as parts} as result} if all("text" in part for part in parts):
            text = "\n".join(part["text"] for part in parts)
            return replace(seen, text=text, error=text if result.get("is_error") else None)
    return seen


def _task_id(reset: dict[str, Any]) -> str:
    return ",".join(f"{key}-{value}" for key, value in sorted(reset.items()) if key != "goal")
