"""A user's folder with one tiny bridge, played from this process and without DVC."""

import importlib
import json
import os
import sqlite3
import sys
import textwrap
import zlib
from contextlib import closing
from pathlib import Path

import duckdb
import polars as pl

from envrig.experiment import layout
from envrig.experiment.setup import Setup
from envrig.method.rollouts import ArmAgent
from envrig.method.rows import Round
from envrig.params import Params
from envrig.runner.journal import Journal
from envrig.utils.identity import source_digest

DOOR = '''
import json, os, pathlib
import envrig

class Door(envrig.ToolEnvironment):
    def __init__(self, data="", database=""):
        self.data, self.database = data, database

    def tasks(self):
        return [envrig.Task(f"t{{n}}", f"Open door {{n}}.", "train" if n < 4 else "test") for n in range(6)]

    def start(self, task, seed):
        self.said = None
        return {opening}

    @envrig.tool(ends=True)
    def say(self, word: str) -> str:
        """Say the word."""
        self.said = word
        return "Heard."

    def available(self):
        return [envrig.Action("say", {{"word": "open"}})]

    def verdict(self):
        return envrig.Verdict.of(self.said == {wanted})
'''
SPEAKER = """
import json, os, pathlib, sys
import envrig

def play(env, skills):
    {first}
    env.step(envrig.Action("say", {{"word": {word}}}))
"""


class SmallExperiment:
    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        for name in [name for name in os.environ if name.startswith("OPENAI_")]:
            monkeypatch.delenv(name)
        self.door()
        self.speaker()

    def write(self, name, text):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def door(self, wanted='"open"', opening='"A door."'):
        self.write("door.py", DOOR.format(wanted=wanted, opening=opening))

    def speaker(self, word='"open"', first="pass"):
        self.write("speaker.py", SPEAKER.format(word=word, first=first))

    def params(self, env=(), **sections):
        env = {"bridge": "door:Door", "train_tasks": 2, "max_steps": 3} | dict(env)
        return {"env": env, "agent": {"kind": "speaker:play"}, "workers": 1} | sections

    def setup(self, **sections):
        """As a new command would find the folder."""
        self.forget_modules()
        (self.folder / "params.yaml").write_text(json.dumps(given := self.params(**sections)))
        return Setup(Params.checked(given, "the test"))

    def play(self, rollouts=1, **sections):
        """Baseline episodes of the first task."""
        setup = self.setup(**sections)
        agent = ArmAgent(setup.rollout_config(), Round(0))
        task = setup.select_tasks()[0].task
        with closing(Journal(layout.journal_path())) as journal, setup.runner(journal, ["agent"]) as runner:
            return [row.record for row in runner.run([agent.rollout("baseline", task, n) for n in range(rollouts)])]

    def forget_modules(self):
        for name, module in list(sys.modules.items()):
            if Path(vars(module).get("__file__") or "/").is_relative_to(self.folder):
                del sys.modules[name]
        importlib.invalidate_caches()
        source_digest.cache_clear()

    def holding(self, text):
        """The files that hold this text, compressed or not."""
        return [path for path in self.folder.rglob("*") if path.is_file() and text in readable(path)]


def readable(path):
    if path.suffix == ".parquet":
        return str(pl.read_parquet(path).rows())
    if path.suffix == ".duckdb":
        with duckdb.connect(path, read_only=True) as store:
            tables = store.execute("SELECT schema_name || '.' || table_name FROM duckdb_tables()").fetchall()
            return str([store.execute(f"FROM {table}").fetchall() for (table,) in tables])
    if path.name == "journal.sqlite":
        with closing(sqlite3.connect(path)) as journal:
            tables = journal.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            cells = (cell for (table,) in tables for row in journal.execute(f"SELECT * FROM {table}") for cell in row)
            return str([zlib.decompress(cell) if isinstance(cell, bytes) else cell for cell in cells])
    return path.read_bytes().decode(errors="replace")
