"""An agent that is a program of its own, and calls the episode's tools over MCP."""

import json
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt, ValidationError

from envrig.core import Session
from envrig.utils.errors import EnvrigError, explain, require_extra
from envrig.utils.identity import data_digest, digest, files_digest
from envrig.utils.process_tree import ProcessTree

_SECONDS_TO_EXIT = 30  # after the episode's end
_KEPT_OUTPUT_BYTES = 8000
_CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".jar", ".go", ".php", ".pl")


class _Usage(BaseModel):
    model_config = ConfigDict(extra="forbid")

    prompt: NonNegativeInt
    completion: NonNegativeInt = 0


@dataclass(frozen=True)
class CommandAgent:
    """Runs `command` once an episode, with no shell. All that it starts ends with the episode."""

    command: Sequence[str]

    @property
    def version(self) -> str:
        """Changes with the command, and with the code that it names. A log that it names is no code."""
        require_extra("mcp", "an agent that is a command")
        if not shutil.which(self.command[0]):
            raise EnvrigError(f"agent.command: there is no program '{self.command[0]}', or it is not executable.")
        scripts = [Path(word) for at, word in enumerate(self.command) if _is_script(word, is_program=at == 0)]
        modules = [name.split(".")[0] for flag, name in pairwise(self.command) if flag == "-m"]
        code = [*scripts, *(each for name in modules for each in (Path(name), Path(f"{name}.py")) if each.exists())]
        return digest(
            self.command, [files_digest(f) if f.is_dir() or f.suffix == ".py" else data_digest(f) for f in code]
        )

    def play(self, session: Session) -> None:
        from envrig.agents.mcp_server import serving_tools

        with tempfile.TemporaryDirectory(prefix="envrig-agent-") as scratch, serving_tools(session) as url:
            task, output, usage = (Path(scratch) / name for name in ("task.json", "output.txt", "usage.jsonl"))
            task.write_text(json.dumps(_briefing(session, url)), encoding="utf-8")
            usage.touch()
            variables = os.environ | {"ENVRIG_MCP_URL": url, "ENVRIG_USAGE_FILE": str(usage)}
            with (
                task.open("rb") as stdin,
                output.open("wb") as log,
                ProcessTree(self.command, variables, log, stdin) as process,
            ):
                exit_code = _wait(process, session)
            _report(usage, session)
            if exit_code:
                said = output.read_bytes()[-_KEPT_OUTPUT_BYTES:].decode(errors="replace")
                raise EnvrigError(f"`{shlex.join(self.command)}` ended with exit code {exit_code}:\n{said}")


def _is_script(word: str, is_program: bool) -> bool:
    looks_like_code = word.endswith(_CODE_SUFFIXES) or (is_program and word.startswith("."))
    return looks_like_code and "\n" not in word and len(word) < 255 and Path(word).is_file()


def _briefing(session: Session, url: str) -> dict[str, object]:
    return {
        "goal": session.goal,
        "instructions": session.instructions,
        "has_user": session.has_user,
        "observation": session.observation.as_text(),
        "actions": session.observation.actions,
        "skills": [{"title": each.title, "when": each.when, "content": each.content} for each in session.skills],
        "seed": session.seed,
        "mcp_url": url,
    }


def _wait(process: ProcessTree, session: Session) -> int | None:
    """The exit code. None if we have to stop it, which is no crash."""
    last_in_play = time.monotonic()
    while (exit_code := process.wait(0.02)) is None:
        if not session.done:
            last_in_play = time.monotonic()
        if session.out_of_time or time.monotonic() - last_in_play > _SECONDS_TO_EXIT:
            break
    return exit_code


def _report(usage: Path, session: Session) -> None:
    for line in filter(bytes.strip, usage.read_bytes().splitlines()):
        try:
            used = _Usage.model_validate_json(line)
        except ValidationError as error:
            form = '{"prompt": 120, "completion": 30}'
            raise EnvrigError(f"each line of ENVRIG_USAGE_FILE must look like {form}: {explain(error)}") from error
        session.report_tokens(used.prompt, used.completion)
