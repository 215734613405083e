"""Small environments, agents and stand-ins. They live in a module so that worker processes can import them."""

import ctypes
import os
import random
import re
import signal
import sys
import threading
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from envrig import Action, Environment, Observation, Task, Tool, Verdict
from envrig.agents.offline.commands import words
from envrig.core.calls import logging_calls
from envrig.method.objectives.base import objective_from
from envrig.models.model import ModelConfig, RoleModel
from envrig.params import DesignerParams, LlmParams
from envrig.runner.jobs import Job


class Counting(Environment):
    """Count up to the number in the task's id, then submit."""

    def tasks(self):
        return [Task(f"to-{n}", f"count to {n}", "train" if n < 8 else "test") for n in range(1, 10)]

    def tools(self):
        return [Tool("do", "Type a command.", {"type": "object"})]

    def reset(self, task_id, seed=0):
        self.target, self.count, self.submitted, self.received = int(task_id[3:]), 0, False, []
        return self._observation(f"Count to {self.target}.")

    def step(self, action):
        self.received.append(action)
        self.count += {"up": 1, "down": -1}.get(str(action), 0)
        self.submitted |= str(action) == "submit"
        return self._observation(f"At {self.count}.")

    def verdict(self):
        won = self.submitted and self.count == self.target
        return Verdict(won, float(won))

    def state(self):
        return {"count": self.count}

    def _observation(self, text):
        return Observation(text, ["down", "submit", "up"], done=self.submitted)


class Faulty(Counting):
    """Breaks for good on the third action of one task, and kills its process in another."""

    wrecked = False

    def step(self, action):
        assert not self.wrecked
        if self.target == 3 and len(self.received) == 2:
            self.wrecked = True
            raise IndexError("the expert fell over")
        if self.target == 4:
            os._exit(7)
        return super().step(action)


class Touchy(Counting):
    """Raises when used from another thread than its maker's, or while another instance is in use."""

    busy = False

    def __init__(self):
        self.thread = threading.get_ident()

    def step(self, action):
        assert threading.get_ident() == self.thread and not Touchy.busy
        Touchy.busy = True
        time.sleep(0.005)
        Touchy.busy = False
        return super().step(action)


class Signalling(Counting):
    def reset(self, task_id, seed=0):
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # works on the main thread only
        return super().reset(task_id, seed)


class Archive(Environment):
    """Shares no word with a household: find a document, stamp it if the goal says so, and send it to an office."""

    PAPERS = ("red deed", "blue deed", "invoice", "permit", "ledger", "map")
    OFFICES = ("registry", "treasury", "court")
    ROOMS = ("attic", "cellar", "annex", "vault", "lobby", "chancery", *OFFICES)

    def tasks(self):
        return [self.task(f"{'train' if n < 18 else 'test'}-{n}") for n in range(36)]

    def task(self, task_id):
        rng = random.Random(task_id)
        paper, office, official = rng.choice(self.PAPERS), rng.choice(self.OFFICES), rng.random() < 0.5
        return Task(task_id, f"get the {'certified ' * official}{paper} to the {office}", task_id.split("-")[0])

    def tools(self):
        return [Tool("do", "Type a command.", {"type": "object"})]

    def reset(self, task_id, seed=0):
        rng = random.Random(task_id + "papers")
        self.goal, self.here, self.held, self.stamped = self.task(task_id).goal, None, None, set()
        self.lying = {paper: rng.choice(self.ROOMS[:5]) for paper in self.PAPERS}
        return self._observation(f"Please {self.goal}.")

    def step(self, action):
        self._commands().get(str(action), lambda: None)()
        return self._observation(f"Around you: {', '.join(p for p, room in self.lying.items() if room == self.here)}.")

    def verdict(self):
        won = any(
            self.goal.endswith(f" {paper} to the {room}") and ("certified" not in self.goal or paper in self.stamped)
            for paper, room in self.lying.items()
        )
        return Verdict(won, float(won))

    def _commands(self):
        def hold(paper):
            self.held, self.lying[paper] = paper, None

        def leave():
            self.lying[self.held], self.held = self.here, None

        commands = {f"enter {room}": lambda room=room: setattr(self, "here", room) for room in self.ROOMS}
        commands.pop(f"enter {self.here}", None)
        if self.held:
            commands[f"file {self.held} in {self.here}"] = leave
            if self.here == "chancery":
                commands[f"stamp {self.held} at chancery"] = lambda: self.stamped.add(self.held)
        elif self.here:
            commands |= {f"fetch {p}": lambda p=p: hold(p) for p, room in self.lying.items() if room == self.here}
        return commands | {"whistle": lambda: None}

    def _observation(self, text):
        return Observation(text, sorted(self._commands()), done=self.verdict().success)


class Scripted:
    def __init__(self, *commands):
        self.commands = commands

    def play(self, session):
        for command in self.commands:
            session.step(command)


class Counter:
    """Always wins a Counting task."""

    def play(self, session):
        while not session.done:
            for command in ["up"] * int(session.goal.split()[-1]) + ["submit"]:
                session.step(command)


class Guesser:
    def play(self, session):
        rng = random.Random(session.seed)
        while not session.done:
            session.step(rng.choice(["up", "up", "submit"]))


class Asker:
    """Does what a model says."""

    def play(self, session):
        while not session.done:
            command = ask_model(session.goal, session.observation.text)
            assert command
            session.step(command)


def ask_model(*texts):
    model = RoleModel(ModelConfig.of("agent", LlmParams(model="toy", send_seed=False)))
    return model.generate([{"content": text} for text in texts]).message["content"]


@dataclass(frozen=True)
class Echo(Job):
    """Asks the model once, and returns the reply."""

    word: str

    @property
    def id(self):
        return self.word

    def run(self, env):
        return ask_model(self.word)


class InlineRunner:
    """Runs jobs in this process, for tests of what the jobs do."""

    def __init__(self, env, ask=None):
        self.env, self.ask, self.jobs = env, ask, []

    def run(self, jobs):
        self.jobs += jobs
        return [self.run_here(job.ROLE, job.id, lambda job=job: job.run(self.env)) for job in jobs]

    def run_here(self, role, job_id, work):
        with logging_calls(self.ask, job_id):
            return work()

    def drive(self, plans):
        return [self._finish(plan) for plan in plans]

    def _finish(self, plan):
        results = None
        try:
            while True:
                results = self.run(plan.send(results))
        except StopIteration as stop:
            return stop.value


def make_objective(name, **params):
    return objective_from(DesignerParams(objective=name, **params))


def bag_of_words(texts):
    """A stand-in for the embedding model, where a test is not about it."""
    vectors = np.zeros((len(texts), 256), dtype=np.float32)
    for row, text in enumerate(texts):
        for word in words(text):
            vectors[row, zlib.crc32(word.encode()) % 256] += 1
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


class DiesWhenSolved(Counting):
    def solution(self):
        if self.target == 4:
            os._exit(7)
        return [Action.do("up")] * self.target + [Action.do("submit")]


class Treacherous(Counting):
    """Each of five tasks breaks in a way of its own."""

    def step(self, action):
        if self.target == 1:
            time.sleep(600)
        if self.target == 2:
            re.fullmatch(r"(a+)+", "a" * 60 + "b")  # never lets go of the interpreter
        if self.target == 3:
            ctypes.string_at(0)
        if self.target == 4:
            sys.exit("gave up")
        return "not an observation" if self.target == 5 else super().step(action)


class Spinner:
    """Never returns from the first task, and wins the others."""

    def play(self, session):
        if session.goal.endswith("1"):
            session.step("up")
            Path(os.environ["SPINNER_PID"]).write_text(str(os.getpid()))
            while True:
                pass
        Counter().play(session)


def spender(env, skills):
    Counter().play(env)
    env.report_tokens(90, 10)


def first_listed(env, skills):
    env.step((env.observation.actions or [Action("read", {"page": 1})])[0])


def reads_page_77(env, skills):
    env.call("read", {"page": 77})


def hasty_clerk(env, skills):
    """Guesses an answer at once, and verifies the customer only when that is turned down."""
    answer = random.Random(env.seed).choice(env.observation.actions[2:])
    if env.step(answer).error:
        env.step("verify_customer()")
        env.step(answer)


def counts_or_guesses(env, skills):
    rng = random.Random(env.seed)
    for command in ["up"] * int(env.goal.split()[-1]) + ["submit"]:
        env.step(command)
    while not env.done:
        env.step(rng.choice(env.observation.actions))
