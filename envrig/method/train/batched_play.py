"""Play many episodes with a model agent, whose requests are answered together, a turn at a time."""

import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from envrig.core import Environment, Episode, Session
from envrig.core.calls import Reply, Request
from envrig.core.staged import Staged
from envrig.core.supervision import EpisodeOver
from envrig.method.roles import Role
from envrig.method.train.attempts import Attempt, Played
from envrig.method.train.chat_template import ChatTemplate
from envrig.method.train.kv_cache import KvCache
from envrig.method.train.sampling import Sample, complete, joined
from envrig.runner.env_lock import EnvLock, LockedEnvironment
from envrig.runner.file_audit import reading_as
from envrig.runner.runner import Runner
from envrig.utils.errors import EnvrigError, ModelError, format_exception
from envrig.utils.identity import digest, seed_from


@dataclass(frozen=True)
class PlayConfig:
    """Who plays, and on what.

    Attributes:
        agent: The one that will be deployed, with its prompts and settings.
        at_once: The most episodes that are played together, each on an environment of its own.
        max_seconds: For a user's own agent.
        runner: Answers a simulated user's or a judge's requests, and learns which files the episodes read.
    """

    agent: Role
    make_env: Callable[[], Environment]
    at_once: int = 64
    timeout: float = 600
    make_others: Mapping[str, Callable[[], Environment]] = field(default_factory=dict)
    max_seconds: float | None = None
    runner: Runner | None = None


class Rollout(NamedTuple):
    episode: Episode
    samples: list[Sample]


class BatchedPlay:
    """A turn waits for every running episode, so timing never changes what is in a batch."""

    def __init__(self, config: PlayConfig, template: ChatTemplate) -> None:
        self._config, self._template, self._lock = config, template, EnvLock()
        self._players: list[_Player] = []

    def play(self, model: Any, attempts: Sequence[Attempt], temperature: float | None = None) -> list[Rollout]:
        size = self._config.at_once
        while len(self._players) < min(size, len(attempts)):
            self._players.append(_Player(self._config, self._template, self._lock))
        waves = (attempts[at : at + size] for at in range(0, len(attempts), size))
        with self._config.runner.tracking() if self._config.runner else nullcontext():
            rollouts = [each for wave in waves for each in self._play_together(KvCache(model), wave, temperature)]
        if self._config.runner:
            self._config.runner.report(Played([rollout.episode for rollout in rollouts], {}))
        return rollouts

    def close(self) -> None:
        for player in self._players:
            player.inbox.put(None)
        for player in self._players:
            if not self._lock.thread_inside_for(self._config.timeout):
                player.join(self._config.timeout)

    def _play_together(self, cache: KvCache, attempts: Sequence[Attempt], temperature: float | None) -> list[Rollout]:
        ended: dict[int, Episode] = {}
        samples: list[list[Sample]] = [[] for _ in attempts]
        for player, attempt in zip(self._players, attempts, strict=False):
            player.inbox.put(attempt)
        turn = 0
        while running := [at for at in range(len(attempts)) if at not in ended]:
            turn, said = turn + 1, {at: self._next_from(self._players[at]) for at in running}
            ended |= {at: each for at, each in said.items() if isinstance(each, Episode)}
            requests = {at: each for at, each in said.items() if isinstance(each, Request)}
            drafts = {
                at: draft
                for at, request in requests.items()
                if (draft := self._template.draft(request.body, seed_from(attempts[at].seed, turn), temperature))
            }
            complete(cache, drafts)
            for at, request in requests.items():
                samples[at] += [drafts[at].sample] if at in drafts else []
                reply = self._template.reply(request.body, drafts[at]) if at in drafts else Reply(rejection="too_long")
                self._players[at].inbox.put(reply)
        return [Rollout(ended[at], joined(each)) for at, each in enumerate(samples)]

    def _next_from(self, player: "_Player") -> Request | Episode:
        while not self._lock.thread_inside_for(self._config.timeout):
            with suppress(Empty):
                if isinstance(said := player.outbox.get(timeout=1), EnvrigError):
                    raise said
                return said
        raise EnvrigError(f"the environment hung for env.timeout, {self._config.timeout:g} s. Raise that, or mend it.")


class _Player(threading.Thread):
    """Keeps one environment on one thread. It is sent attempts and replies, and None when it is to stop."""

    def __init__(self, config: PlayConfig, template: ChatTemplate, lock: EnvLock) -> None:
        super().__init__(daemon=True)
        self._config, self._template, self._env_lock = config, template, lock
        self.inbox: SimpleQueue[Any] = SimpleQueue()
        self.outbox: SimpleQueue[Request | Episode | EnvrigError] = SimpleQueue()
        self._asking = threading.Lock()
        self.start()

    def run(self) -> None:
        env: LockedEnvironment | None = None
        while attempt := self.inbox.get():
            try:
                env = env or LockedEnvironment(self._config.make_env, self._env_lock, self._config.make_others)
                with reading_as("agent"):
                    episode = attempt.play(self, env, partial(self._ask, attempt), self._config.max_seconds)
            except Exception:
                episode = attempt.broken(format_exception())
            if env and env.has_raised:
                _close(env)
                env = None
            self.outbox.put(episode)
        if env:
            _close(env)

    def play(self, session: Session, staged: Staged | None = None) -> None:
        """A user's own agent keeps its own history, and so meets a Stage as it does in the pipeline."""
        if self._config.agent.is_own:
            self._config.agent.play(session)
        else:
            self._config.agent.build().play(session, staged)

    def _ask(self, attempt: Attempt, request: Request) -> Reply:
        if request.reported:
            return request.reported
        if not request.is_agents:
            return self._ask_other(attempt, request)
        if request.check:
            return self._template.answer_check(request)
        with self._asking:  # a user's agent may ask from several threads
            self.outbox.put(request)
            reply: Reply | None = self.inbox.get()
        if reply is None:
            self.inbox.put(None)
            raise EpisodeOver
        return reply

    def _ask_other(self, attempt: Attempt, request: Request) -> Reply:
        assert self._config.runner and self.ident
        try:
            with self._env_lock.not_timed(self.ident):  # an environment that waits for its Model does not hang
                return self._config.runner.ask(request, digest(attempt))
        except EnvrigError as error:
            if not isinstance(error, ModelError):  # such as a budget that is used up, which stops the training
                self.outbox.put(error)
            raise


def _close(env: Environment) -> None:
    with suppress(Exception):  # it may be past closing
        env.close()
