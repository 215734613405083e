"""An agent that asks a model for each action."""

import json
from dataclasses import replace

from envrig.agents import actions
from envrig.agents.conversation import Conversation, user_message
from envrig.agents.reply_format import choose_format, request_options, written_as
from envrig.agents.text_calls import CallReader, Written
from envrig.core import Action, Attachment, Observation, Session, Tool
from envrig.core.calls import REASONING, Reply
from envrig.core.skill import listed_within
from envrig.core.staged import Staged
from envrig.models.chat import Chat, FormatError
from envrig.models.model import Model
from envrig.utils.errors import ModelError
from envrig.utils.sizes import clip

MAX_MALFORMED_IN_A_ROW = 3
PROMPT_PER_SKILLS = 3  # skills get at most this part of a prompt
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # those that all providers take


class LlmAgent:
    """A malformed reply costs no step: the model is told what was wrong. After three in a row, it has given up."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def play(self, session: Session, staged: Staged | None = None) -> None:
        """What is `staged` opens the conversation, as if the model had done it."""
        if session.done:
            return
        chat = Chat(self._model, session.seed)
        dialogue = _Dialogue(session, chat, staged)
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

    def __init__(self, session: Session, chat: Chat, staged: Staged | None = None) -> None:
        self.hand_overs, goal = session.hand_overs, session.goal
        self._session = session
        self._chat = chat
        self._replies = 0
        self._format = choose_format(chat, session)
        self._known_list: list[str] | None = None
        self._tools, opening = list(session.tools), _without(goal, staged.opening if staged else session.observation)
        self._skills_seen = len(session.skills)
        task = chat.prompt(
            "task",
            skills=listed_within(session.skills, chat.max_chars // PROMPT_PER_SKILLS),
            goal=clip(goal, chat.max_chars // 5),
            observation=self._shown(opening, from_user=session.has_user),
        )
        self._conversation = Conversation(self._system_prompt(), task, self._images(opening))
        if self._format == "constrained":  # the server holds the model to it, so repeating it would only cost tokens
            self._known_list = opening.actions
        for number, (action, seen) in enumerate(staged.steps if staged else ()):
            self._add_staged(action, seen, f"step{number:05}")

    def take_turn(self) -> tuple[Reply, bool]:
        """The model's reply, and whether it led to an action."""
        if (tools := self._session.tools) != self._tools:
            self._tools = list(tools)
            self._conversation.change_system(self._system_prompt())
        chat, options = self._chat, request_options(self._format, self._offered, self._session.observation)
        of_tools = len(str(options.get("tools", "")))
        reply = chat.send(
            lambda: self._conversation.within(max(chat.max_chars - of_tools, chat.max_chars // 2)), **options
        )
        self._replies += 1
        calls = reply.message.get("tool_calls")
        follow = self._call_tools if calls and isinstance(calls, list) else self._follow_text
        return reply, follow(reply)

    @property
    def _offered(self) -> list[Tool]:
        return [tool for tool in self._tools if not (self._session.has_user and tool.name == "say")]

    @property
    def _variables(self) -> dict[str, bool]:
        return {
            "native_tools": self._format == "native",
            "constrained": self._format == "constrained",
            "commands": actions.takes_commands(self._offered),
            "has_user": self._session.has_user,
        }

    def _system_prompt(self) -> str:
        """It holds nothing of the task, so that providers can cache it across tasks."""
        ours = self._chat.prompt("system", tools=actions.described(self._offered), **self._variables)
        return self._chat.with_policy(ours, self._session.instructions)

    def _add_staged(self, action: Action, seen: Observation, call_id: str) -> None:
        speech = action.speech if self._session.has_user else None
        answer = self._shown(seen, from_user=speech is not None)
        if self._format == "native" and speech is None:
            call = {"id": call_id, "type": "function", "function": _function(action)}
            said, result = {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": call_id}
            self._conversation.add_turn(said, result | {"content": answer})
        else:
            text = speech or written_as(self._format, action)
            self._conversation.add_turn({"role": "assistant", "content": text}, user_message(answer))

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
            given = call if isinstance(call, dict) else {}
            call_id = given.get("id") or f"call{self._replies:03}{position:02}"
            echoed.append(given | {"id": call_id, "type": "function", "function": _function(action)})
        results = self._session.step_all(wanted, reply.text, reply.reasoning) if wanted else []
        answers = [self._shown(seen, len(wanted)) for seen in results]
        images = [image for seen in results for image in self._images(seen)]
        answers += [f"Not run. {problem}"] * (len(echoed) - len(answers))
        self._conversation.add_turn(
            {key: value for key, value in reply.message.items() if value is not None}
            | {"role": "assistant", "tool_calls": echoed},
            *({"role": "tool", "tool_call_id": c["id"], "content": a} for c, a in zip(echoed, answers, strict=True)),
            # A tool's message can hold only text.
            *([user_message("The images that came with these results:", images)] if images else []),
        )
        return bool(wanted)

    def _follow_text(self, reply: Reply) -> bool:
        written, seen = self._read(reply), None
        if written.action:
            is_speech = self._session.has_user and written.action.speech is not None
            [seen] = self._session.step_all([written.action], written.prose, reply.reasoning)
            answer = user_message(self._new_skills() + self._shown(seen, from_user=is_speech), self._images(seen))
        else:
            problem = written.problem or "Your reply held no action."
            answer = user_message(self._chat.prompt("malformed", problem=problem, **self._variables))
        # Some providers refuse a history whose replies lack their reasoning.
        reasoning = {
            key: reply.message[key] for key in REASONING if reply.message.get(key) and self._format == "native"
        }
        said = {"role": "assistant", "content": clip(written.kept, self._chat.max_chars // 5) or "(nothing)"}
        self._conversation.add_turn(said | reasoning, answer)
        return seen is not None

    def _read(self, reply: Reply) -> Written:
        is_complete = reply.finish_reason != "length"
        listed, has_user = self._session.observation.actions, self._session.has_user
        written = CallReader(self._tools, listed, is_complete, has_user).first_in(reply.text)
        if written.action or written.problem or not has_user or reply.warning == "bad_call":
            return written
        if not is_complete:
            return replace(written, problem="Your reply was cut off. Be brief.")
        speech = written.prose or str(reply.message.get("refusal") or "")
        return Written(speech, action=Action.say(speech) if speech else None)

    def _new_skills(self) -> str:
        """Those that the user's words have brought up. They come here, so that the start of the prompt stays cached."""
        new, self._skills_seen = self._session.skills[self._skills_seen :], len(self._session.skills)
        listed = listed_within(new, self._chat.max_chars // 8)
        return f"{self._chat.prompt('skills', skills=listed)}\n\n" if new else ""

    def _images(self, observation: Observation) -> list[Attachment]:
        images = [each for each in observation.attachments if each.media_type in _IMAGE_TYPES]
        return images if images and self._chat.takes_images() else []

    def _shown(self, observation: Observation, of_how_many: int = 1, from_user: bool = False) -> str:
        max_chars = self._chat.max_chars // 8 // of_how_many
        if from_user and not observation.error:
            return clip(observation.as_text(), 2 * max_chars) or "(The user says nothing.)"
        is_known = observation.actions and observation.actions == self._known_list
        if self._known_list is not None:
            self._known_list = observation.actions or []
        return self._chat.prompt(
            "observation",
            text=clip(observation.text, max_chars),
            error=clip(observation.error or "", max_chars) if observation.error != observation.text else "",
            data=clip(json.dumps(observation.data, ensure_ascii=False), max_chars) if observation.data else "",
            listed="" if is_known else clip("\n".join(observation.actions or ()), max_chars),
        )


def _function(action: Action) -> dict[str, str]:
    return {"name": action.name, "arguments": json.dumps(action.args, ensure_ascii=False)}


def _without(goal: str, opening: Observation) -> Observation:
    """A long goal would be paid for twice in every call."""
    return replace(opening, text=opening.text.replace(goal, "(The task above.)")) if len(goal) > 200 else opening
