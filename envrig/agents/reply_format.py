"""How the model is to write its actions: as tool calls, as JSON that the server holds to the list, or in tags."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Literal

from envrig.agents.actions import takes_commands
from envrig.core import Action, Observation, Session, Tool
from envrig.models.chat import Chat
from envrig.models.checks import choice_reply, choice_schema

ReplyFormat = Literal["native", "constrained", "text"]
_MAX_CHOICES = 250  # providers limit the values of an enum


def choose_format(chat: Chat, session: Session) -> ReplyFormat:
    wanted = chat.tool_format == "constrained" or (chat.tool_format == "auto" and not chat.native_tools)
    # A user's own prompt that does not describe this format would contradict it.
    can_ask = chat.uses("system", "constrained") and not session.has_user
    if wanted and can_ask and _lists_all(session.observation, session.tools) and chat.obeys_schemas():
        return "constrained"
    return "native" if chat.native_tools else "text"


def request_options(reply_format: ReplyFormat, tools: Sequence[Tool], seen: Observation) -> dict[str, Any]:
    if reply_format == "native" and tools:
        return {"tools": [{"type": "function", "function": asdict(tool)} for tool in tools]}
    if reply_format == "constrained" and seen.actions and _lists_all(seen, tools):
        return {"response_format": choice_schema(seen.actions)}
    return {}


def written_as(reply_format: ReplyFormat, action: Action) -> str:
    """The reply that asks for this action, in a format without tool calls."""
    if reply_format == "constrained":
        return choice_reply(str(action))
    return f"<action>{action.command or json.dumps(asdict(action), ensure_ascii=False)}</action>"


def _lists_all(seen: Observation, tools: Sequence[Tool]) -> bool:
    """A list that leaves out a tool, such as one that takes free text, must not put that out of reach."""
    if not seen.actions or len(seen.actions) > _MAX_CHOICES:
        return False
    return takes_commands(tools) or {call.partition("(")[0] for call in seen.actions} >= {tool.name for tool in tools}
