"""An agent that asks a model for each action."""

import json
from dataclasses import asdict, replace
from typing import Any

from envrig.agents import actions
from envrig.agents.conversation import REASONING, Conversation
from envrig.core import Action, Observation, Session, Tool
from envrig.core.calls import Reply
from envrig.models.chat import Chat, FormatError
from envrig.models.model import Model
from envrig.utils.errors import ModelError
from envrig.utils.sizes import clip

MAX_MALFORMED_IN_A_ROW = 3


class LlmAgent:
    """A malformed reply costs no step: the model is told what was wrong. After three in a row, it has given up."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def play(self, session: Session) -> None:
        if session.done:
            return
        chat = Chat(self._model, session.seed)
        dialogue = _Dialogue(session, chat)
        malformed: list[Reply] = []
        while not session.done and len(malformed) < MAX_MALFORMED_IN_A_ROW:
            if dialogue.hand_overs != session.hand_overs:
                dialogue = _Dialogue(session, chat)
            reply, acted = dialogue.take_turn()
            malformed = [] if acted else [*malformed, reply]
        if malformed and all(reply.is_empty for reply in malformed):
            raise ModelError("the server sent only empty replies. Check its reasoning parser, and llm.sampling.")


class _Dialogue:
    """The conversation about one goal."""

    def __init__(self, session: Session, chat: Chat) -> None:
        self.hand_overs, goal = session.hand_overs, session.goal
        self._session = session
        self._chat = chat
        self._replies = 0
        system = self._instructions(session.tools)
        skills = "\n".join(f"- {skill.title} (when: {skill.when}) {skill.content}" for skill in session.skills)
        task = chat.prompt(
            "task",
            skills=clip(skills, chat.max_chars // 5),
            goal=clip(goal, chat.max_chars // 5),
            observation=self._shown(_without(goal, session.observation)),
        )
        self._conversation = Conversation(system, task)

    def take_turn(self) -> tuple[Reply, bool]:
        """The model's reply, and whether it led to an action."""
        if (tools := self._session.tools) != self._tools:
            self._conversation.system = self._instructions(tools)
        reply = self._chat.send(lambda: self._conversation.within(self._chat.max_chars), **self._offer())
        self._replies += 1
        calls = reply.message.get("tool_calls")
        follow = self._call_tools if calls and isinstance(calls, list) else self._follow_text
        return reply, follow(reply)

    def _instructions(self, tools: list[Tool]) -> str:
        self._tools = list(tools)
        self._format = {"native_tools": self._chat.native_tools, "commands": actions.takes_commands(tools)}
        return self._chat.prompt("system", tools=actions.described(tools), **self._format)

    def _offer(self) -> dict[str, Any]:
        if not self._chat.native_tools:
            return {}
        return {"tools": [{"type": "function", "function": asdict(tool)} for tool in self._session.tools]}

    def _call_tools(self, reply: Reply) -> bool:
        """Run a reply's tool calls in order, up to the first malformed one. Every call gets an answer."""
        echoed, wanted, problem = [], list[Action](), None
        for position, call in enumerate(reply.message["tool_calls"]):
            try:
                action = actions.from_tool_call(call)
                wanted += [] if problem else [action]
            except FormatError as error:
                problem = problem or str(error)
                action = Action(self._session.tools[0].name)
            # Providers want their own fields back, and refuse a history with arguments that are no JSON text.
            function = {"name": action.name, "arguments": json.dumps(action.args, ensure_ascii=False)}
            given = call if isinstance(call, dict) else {}
            call_id = given.get("id") or f"call{self._replies:03}{position:02}"
            echoed.append(given | {"id": call_id, "type": "function", "function": function})
        answers = [self._shown(seen, len(wanted)) for seen in self._session.step_all(wanted)] if wanted else []
        answers += [f"Not run. {problem}"] * (len(echoed) - len(answers))
        self._conversation.add_turn(
            {key: value for key, value in reply.message.items() if value is not None}
            | {"role": "assistant", "tool_calls": echoed},
            *({"role": "tool", "tool_call_id": c["id"], "content": a} for c, a in zip(echoed, answers, strict=True)),
        )
        return bool(wanted)

    def _follow_text(self, reply: Reply) -> bool:
        listed = self._session.observation.actions
        said, written = actions.first_in(reply.text, is_complete=reply.finish_reason != "length")
        try:
            if not (written := written or actions.listed_as(said, listed)):
                raise FormatError("Your reply held no action.")
            action = actions.from_text(written, self._session.tools, listed)
            answer, acted = self._shown(self._session.step(action)), True
        except FormatError as problem:
            answer, acted = self._chat.prompt("malformed", problem=problem, **self._format), False
        # Some providers refuse a history whose replies lack their reasoning.
        reasoning = {key: reply.message[key] for key in REASONING if reply.message.get(key) and self._chat.native_tools}
        self._conversation.add_turn(
            {"role": "assistant", "content": clip(said, self._chat.max_chars // 5) or "(nothing)"} | reasoning,
            {"role": "user", "content": answer},
        )
        return acted

    def _shown(self, observation: Observation, of_how_many: int = 1) -> str:
        max_chars = self._chat.max_chars // 8 // of_how_many
        return self._chat.prompt(
            "observation",
            text=clip(observation.text, max_chars),
            error=clip(observation.error or "", max_chars) if observation.error != observation.text else "",
            data=clip(json.dumps(observation.data, ensure_ascii=False), max_chars) if observation.data else "",
            listed=clip("\n".join(observation.actions or ()), max_chars),
        )


def _without(goal: str, opening: Observation) -> Observation:
    """A long goal would be paid for twice in every call."""
    return replace(opening, text=opening.text.replace(goal, "(The task above.)")) if len(goal) > 200 else opening
