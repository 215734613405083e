"""Drive the real commands in a real experiment folder."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import redirect_stdout
from pathlib import Path

from envrig.results.store.query import query_store
from envrig.results.tables import print_json

ROOT = Path(__file__).parents[2]
SMALL = ("-S", "env.train_tasks=8", "-S", "env.eval_tasks=12")
# No git identity, as on a fresh machine.
VARIABLES = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")} | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "PYDANTIC_DISABLE_PLUGINS": "__all__",  # looking for them takes every process a tenth of a second
    # Shared, or most of the suite's time would go on loading the embedding model.
    "ENVRIG_EMBEDDING_CACHE": str(ROOT / ".pytest_cache" / "embeddings.sqlite"),
}
IDENTITY = {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}


def call(folder, *command, check=True, tracebacks=False, **variables):
    done = subprocess.run(command, cwd=folder, env=VARIABLES | variables, capture_output=True, text=True, timeout=900)
    assert (done.returncode == 0) == check, done.stdout + done.stderr
    assert tracebacks or "Traceback" not in done.stdout + done.stderr
    return done


def init(folder):
    """An experiment with the params' defaults, which has one seed where the preset `offline` has many."""
    folder.mkdir(exist_ok=True)
    call(folder.parent, "envrig", "init", folder.name)
    shutil.copyfile(ROOT / "envrig" / "experiment" / "template" / "params.yaml", folder / "params.yaml")


def settings(*pairs):
    return [word for pair in pairs for word in ("-S", pair)]


def sql(folder, query, *options):
    """What `envrig sql --format json` prints. Without options, that needs no process."""
    if options:
        return json.loads(call(folder, "envrig", "sql", query, "--format", "json", *options).stdout)
    with redirect_stdout(printed := io.StringIO()):
        print_json(query_store(Path(folder) / "data" / "envrig.duckdb", query))
    return json.loads(printed.getvalue())


def stages_run(done):
    return re.findall(r"Running stage '(\w+)'", done.stdout + done.stderr)


def rollouts_run(done):
    """How many rollouts each stage really played, by its closing line."""
    return {
        stage: int(count)
        for stage, count in re.findall(r"^(\w+): (?:.*; )?(\d+) rollouts run", done.stderr, re.MULTILINE)
    }


def all_rows(folder):
    listed = sql(folder, "SELECT table_name FROM duckdb_tables() WHERE schema_name = 'main'")
    tables = [row["table_name"] for row in listed]
    return {
        table: sql(folder, f"SELECT COLUMNS(lambda name: name <> 'seconds') FROM {table} ORDER BY ALL")
        for table in tables
    }


def commit(folder):
    call(folder, "git", "add", "--all")
    call(folder, "git", "commit", "--message", "Keep the run", **IDENTITY)
