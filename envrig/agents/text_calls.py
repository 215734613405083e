"""Find the first action in a reply's text. A later one may rest on a result that the model made up."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from envrig.agents import actions
from envrig.core import Action, Tool
from envrig.models.chat import FormatError

# All but `action` are chat templates' own marks, which reach us where the server's parser misses them.
_START = re.compile(
    r"<(?P<tag>action|tool_call|function_call)>|<function=(?P<function>[\w.-]+)>"
    r"|\[TOOL_CALLS\] ?(?:(?P<mistral>[\w.-]+)(?:\[ARGS\])?(?=\{))?|<\|python_tag\|>"
    r"|^(?P<line>[ \t]*(?:\**action\**:\** *)?`?)(?=\[?\s{0,9}\{|\[?[\w.-]+\()",
    re.IGNORECASE | re.MULTILINE,
)
# At the very start of a reply, this only repeats a real result.
_INVENTED = re.compile(
    r"(?<=[\n>})])<(?:data|tool_response|tool_result|observation|result)>|\n\**(?:observation|result|user|customer)\**:",
    re.IGNORECASE,
)
_MADE_UP = "You wrote a result or an answer yourself. Wait for the real one."
_MAX_STARTS = 200  # each is tried against the rest of the text
_FENCE = re.compile(r"\A\s*```\w*\s|```\s*\Z")
_JSON_START = re.compile(r"\s*+(?:```\w*+\s++)?\[?\s*+(?=\{)")
_LABEL = re.compile(r"^\**action\**:\** *", re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True)
class Written:
    """A reply as far as it is kept, and the prose before its action.

    It has an action, a problem with one, or neither if it is only prose.
    """

    kept: str
    prose: str = ""
    action: Action | None = None
    problem: str | None = None


@dataclass(frozen=True)
class CallReader:
    tools: Sequence[Tool]
    listed: Sequence[str] | None
    is_complete: bool  # a stop string can take the closing tag from a reply that is complete
    has_user: bool = False

    def first_in(self, text: str) -> Written:
        for start in islice(_START.finditer(text), _MAX_STARTS):
            if not (found := self._read(text, start)):
                continue
            if self.has_user and start["line"] is not None and (found.prose or text[len(found.kept) :].strip("`]\n ")):
                continue  # it may be showing the user what it would do
            if _LABEL.search(found.prose) and (earlier := self._in_prose(found.prose)).action:
                return earlier
            if invented := _INVENTED.search(text, 0, start.start()):
                before = self._in_prose(text[: invented.start()].strip())
                return before if before.action else Written(before.kept, problem=_MADE_UP)
            return found
        return self._in_prose(text)

    def _in_prose(self, text: str) -> Written:
        """A listed command that is the whole reply, or has a line of its own after `Action:`."""
        before = _INVENTED.split(text)[0].strip()
        for line in (before, *filter(_LABEL.match, before.splitlines())):
            if command := actions.listed_as(_LABEL.sub("", line), self.listed):
                prose = before.partition(line)[0]
                return Written(prose + line, prose.strip(), actions.from_text(command, self.tools, self.listed))
        return Written(text, text)

    def _read(self, text: str, start: re.Match[str]) -> Written | None:
        """None for what only looks like a call."""
        body, end = self._body(text, start)
        kept, prose = text[:end], re.sub(r"```\w*\s*\Z", "", text[: start.start()]).strip()
        is_marked = start["line"] is None
        if body is None or not (body or start["function"]):
            return None
        try:
            action = self._action(start, body)
        except FormatError as problem:
            return Written(kept, prose, problem=str(problem)) if is_marked else None
        is_offered = any(tool.name == action.name for tool in self.tools)
        # Without a mark, any line with brackets would pass for a command.
        is_prose = action.command == body and body not in (self.listed or ())
        return Written(kept, prose, action) if is_marked or (is_offered and not is_prose) else None

    def _body(self, text: str, start: re.Match[str]) -> tuple[str | None, int]:
        """What follows the mark, and where that ends."""
        at, tag = start.end(), start["tag"] or (start["function"] and "function")
        next_tag = re.compile(rf"<(/?){tag}[>=]", re.IGNORECASE).search(text, at) if tag else None
        closing = next_tag if next_tag and next_tag[1] else None
        if opening := _JSON_START.match(text, at):
            with suppress(ValueError, RecursionError):
                end = json.JSONDecoder().raw_decode(text, opening.end())[1]
                is_closed_next = closing and not text[end : closing.start()].strip(" \n`]") and closing.end() > end
                return text[opening.end() : end], closing.end() if closing and is_closed_next else end
        if closing:
            return _FENCE.sub("", text[at : closing.start()]).strip(), closing.end()
        rest = text[at : next_tag.start() if next_tag else None]
        line = rest.strip().partition("\n")[0]
        end = at + rest.index(line) + len(line)
        if end == len(text) and not self.is_complete:
            return None, end
        if next_tag and not (actions.listed_as(line, self.listed) or Action.parse(line) or line.startswith("{")):
            return None, end  # it only mentions the tag
        return line.strip("`" if actions.takes_commands(self.tools) else "`[]").strip(), end

    def _action(self, start: re.Match[str], body: str) -> Action:
        if start["tag"] and (inner := _START.match(body)) and inner["function"]:
            start, body = inner, body[inner.end() :].removesuffix("</function>").strip()
        if name := start["function"] or start["mistral"]:
            if body.startswith("{"):
                return actions.from_arguments(name, body)
            return actions.from_parameter_tags(name, body, self.tools)
        return actions.from_text(body, self.tools, self.listed)
