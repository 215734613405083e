"""A language model as an agent that keeps the tokens of its episode, for a trainer to learn from."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import torch

from envrig.core import Session

_MAX_COMMAND_TOKENS = 256
_CALLS = "Write one call a line, as tool(argument=JSON, ...), of these tools:"


class ModelAgent:
    """The episode is one reply, a command a line, so that any chat template serves, with or without tools.

    Attributes:
        prompt: The tokens up to the first command.
        completion: Those from there on.
        own: 1 for each of those that the model wrote, and 0 for the environment's.
    """

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self._model, self._tokenizer = model, tokenizer
        self.prompt: list[int] = []
        self.completion: list[int] = []
        self.own: list[int] = []

    def play(self, session: Session) -> None:
        tools = "\n".join(f"{tool.name}: {tool.description} {json.dumps(tool.parameters)}" for tool in session.tools)
        how = "Write one listed action a line." if session.observation.actions else f"{_CALLS}\n{tools}"
        task = [{"role": "user", "content": f"{session.goal}\n\n{how}\n\n{session.observation.as_text()}"}]
        policy = [{"role": "system", "content": session.instructions}] if session.instructions else []
        self.prompt = self._tokenizer.apply_chat_template(policy + task, add_generation_prompt=True, return_dict=False)
        torch.manual_seed(session.seed)
        while written := self._write(session.observation.actions):
            self._add(written, own=True)
            goal, command = session.goal, self._tokenizer.decode(written, skip_special_tokens=True).strip()
            said = session.step(command).as_text()
            answer = self._tokens(f"{said}\n{session.goal if session.goal != goal else ''}\nAction:\n")
            if session.done or len(answer) >= self._tokens_left():
                return
            self._add(answer, own=False)

    def _write(self, listed: Sequence[str] | None) -> list[int]:
        if (limit := min(self._tokens_left(), _MAX_COMMAND_TOKENS)) <= 0:
            return []
        context = torch.tensor([self.prompt + self.completion], device=self._model.device)
        start = context.shape[1]
        written = self._model.generate(
            context,
            attention_mask=torch.ones_like(context),
            max_new_tokens=limit,
            do_sample=True,
            temperature=1.0,  # these three as the loss assumes, whatever the model's own defaults
            top_k=0,
            top_p=1.0,
            use_cache=True,
            stopping_criteria=[lambda ids, _: "\n" in self._tokenizer.decode(ids[0, -1])],
            prefix_allowed_tokens_fn=self._only(listed, start) if listed else None,
            pad_token_id=self._tokenizer.eos_token_id,
        )
        return list(written[0, start:].tolist())

    def _only(self, listed: Sequence[str], start: int) -> Callable[[int, torch.Tensor], list[int]]:
        """Keeps the model to the listed commands, since a small one would hardly ever hit on one."""
        lines = [self._tokens(f"{command}\n") for command in listed]

        def allowed(_: int, ids: torch.Tensor) -> list[int]:
            done = ids[start:].tolist()
            return [line[len(done)] for line in lines if line[: len(done)] == done and len(line) > len(done)]

        return allowed

    def _tokens_left(self) -> int:
        return int(self._model.config.max_position_embeddings) - len(self.prompt) - len(self.completion)

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))

    def _add(self, tokens: list[int], own: bool) -> None:
        self.completion += tokens
        self.own += [int(own)] * len(tokens)
