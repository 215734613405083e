"""Won episodes as OpenAI's chat messages, one to a line, for fine-tuning."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from envrig.core import Episode, Step
from envrig.logs.exporting.turns import is_prose, turns_of
from envrig.logs.formats.exported import PLAYED
from envrig.logs.formats.transcript import is_speech
from envrig.results.store.episodes import LEARNABLE, stored_episodes
from envrig.utils.errors import EnvrigError
from envrig.utils.masking import masked
from envrig.utils.outputs import write_output

_WINS = f"{LEARNABLE} AND outcome = 'success' AND NOT list_contains(?::VARCHAR[], coalesce(wrapper_id, ''))"
_PLAYED = f"{_WINS} AND stage NOT IN ('import', 'evaluate') AND task_id IN (SELECT task_id FROM tasks)"
# Once imported, an experiment's episode no longer shows whether its task was held out or its wrapper refused.
_LOGGED = f"{_WINS} AND stage = 'import' AND source IS DISTINCT FROM ?"


def write_wins(store: Path, file: Path, decisions: Mapping[str, str] | None = None) -> int:
    """`decisions` are reviews by wrapper's id, which may be newer than the store."""
    rejected = [wrapper_id for wrapper_id, decision in (decisions or {}).items() if decision == "rejected"]
    played = (_chat(episode, logged=False) for episode in stored_episodes(store, _PLAYED, [rejected]))
    logged = (_chat(episode, logged=True) for episode in stored_episodes(store, _LOGGED, [rejected, PLAYED]))
    chats = filter(None, chain(played, logged))
    if (first := next(chats, None)) is None:
        raise EnvrigError(f"{store} has no win on a training task or in a log. Logs may need --verdicts on import.")
    if file.exists() and file.samefile(store):
        raise EnvrigError(f"{file} is the store. Name another file to write.")
    count = 0

    def lines() -> Iterator[str]:
        nonlocal count
        for messages in chain([first], chats):
            count += 1
            yield to_json({"messages": messages}).decode() + "\n"

    write_output(file, lines())
    return count


def possible_wins(store: Path) -> Iterator[list[dict[str, Any]]]:
    """The chats that an export may hold, also one from before a review or a new verdict."""
    for logged in (False, True):
        where = "stage <> 'evaluate' AND (stage = 'import') = ? AND outcome <> 'unknown'"
        yield from (_chat(episode, logged) for episode in stored_episodes(store, where, [logged]))


def _chat(episode: Episode, logged: bool) -> list[dict[str, Any]]:
    """Empty if there is no prompt or no reply to learn from."""
    system, asked = _prompt(episode, logged)
    replies = [message for number, turn in enumerate(turns_of(episode)) for message in _messages(turn, number)]
    while replies and replies[-1]["role"] != "assistant":
        replies.pop()
    if not (asked and replies):
        return []
    # Where the agent greets first, the goal is the answer to that.
    greets = replies[1:2] == [{"role": "user", "content": asked}]
    prompt = [{"role": "system", "content": system}] if system else []
    if not greets:
        prompt.append({"role": "user", "content": asked})
    return masked([*prompt, *replies])


def _prompt(episode: Episode, logged: bool) -> tuple[str, str]:
    """The system prompt, and the user's first turn. A log keeps the former as its opening."""
    opening, goal = episode.opening.observation.text if episode.opening else "", episode.goal
    if logged:
        return opening, goal
    if any(map(is_speech, episode.steps)):  # the user has the first word, and the goal is the operator's
        return f"{episode.instructions}\n\n{goal}".strip(), opening
    return episode.instructions, opening if goal in opening else f"{goal}\n\n{opening}".strip()


def _messages(turn: list[Step], number: int) -> Iterator[dict[str, Any]]:
    """A Stage's actions give none: the agent neither took nor saw them."""
    first = turn[0]
    calls = [(f"call_{number}_{at}", step.action, step.observation) for at, step in enumerate(turn) if step.action]
    reasoning = {"reasoning_content": first.reasoning} if first.reasoning else {}
    if is_prose(turn):
        yield {"role": "assistant", "content": first.message or ""} | reasoning
        if first.observation.text:
            yield {"role": "user", "content": first.observation.text}
    elif calls:
        listed = [
            {"id": key, "type": "function", "function": {"name": call.name, "arguments": to_json(call.args).decode()}}
            for key, call, _ in calls
        ]
        yield {"role": "assistant", "content": first.message, "tool_calls": listed} | reasoning
        yield from ({"role": "tool", "tool_call_id": key, "content": seen.as_text()} for key, _, seen in calls)
