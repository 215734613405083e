"""Small stores, written row by row."""

import html
import re
from contextlib import contextmanager
from importlib.resources import files

import duckdb
import polars as pl

from envrig.results.report.page import write_report
from envrig.results.store.results import add_results


@contextmanager
def new_store(path):
    with duckdb.connect(path) as store:
        store.begin()
        store.execute((files("envrig.results.store") / "schema.sql").read_text())
        store.execute("INSERT INTO store_format VALUES (1)")
        yield store
        store.commit()


def insert(store, table, *rows):
    if rows:
        given = pl.DataFrame(rows, infer_schema_length=None)  # noqa: F841 (DuckDB finds it by name)
        store.execute(f"INSERT INTO {table} BY NAME FROM given")


def page_of(store):
    write_report(store, store.with_suffix(".html"))
    return store.with_suffix(".html").read_text()


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", page.partition("<main>")[2])).split())


def score(store, wins, round=1, tasks=20):
    """Evaluation episodes in which each arm wins its first so many tasks."""
    place = {"stage": "evaluate", "seed": 0, "round": round, "split": "test", "steps": 5, "ending": "done"}
    for arm, won in wins.items():
        outcomes = ["success" if task < won else "failure" for task in range(tasks)]
        rows = [{"episode_id": f"{round}{arm}{n}", "task_id": f"t{n}", "outcome": o} for n, o in enumerate(outcomes)]
        insert(store, "episodes", *(place | {"arm": arm} | row for row in rows))
        insert(store, "mining", *([] if arm == "none" else [{"seed": 0, "round": round, "arm": arm, "replays": 0}]))


def traced_store(path, text):
    """A skill, its wrapper, cluster and failure, with `text` wherever a user or a model has a say."""
    place = {"seed": 0, "round": 1, "task_id": text}
    episode = place | {"goal": text, "steps": 3, "first_observation": f"seen {text}", "env_first_observation": text}
    step = {"episode_id": "won", "action": "open", "env_action": "open", "env_observation": text, "observation": text}
    wrapper = place | {"weakness": text, "expected": text, "reason": text, "cluster_id": text, "measure": text}
    with new_store(path) as store:
        score(store, {"none": 2, "original": 9, "reshaped": 18, text: 5})
        insert(
            store,
            "episodes",
            episode | {"episode_id": text, "stage": "baseline", "outcome": "failure"},
            episode | {"episode_id": "won", "stage": "validate", "outcome": "success", "wrapper_id": text},
        )
        insert(
            store,
            "steps",
            step | {"t": 0, "env_action": "close", "observation": "Jammed.", "changed_by": "contract:0"},
            step | {"t": 1, "env_action": None, "env_observation": None, "changed_by": "contract:0", "error": text},
            step | {"t": 0, "episode_id": text},
            step | {"t": 1, "episode_id": text, "action": text, "env_action": text, "message": text},
        )
        layers = pl.DataFrame([{"kind": "contract", "code": text}]).write_json()
        insert(
            store,
            "wrappers",
            wrapper | {"wrapper_id": text, "layers": layers, "status": "accepted", "rollouts": 1, "successes": 1},
            wrapper | {"wrapper_id": "cheat", "status": "refused", "ruling": "cheating"},
            wrapper | {"wrapper_id": "read", "status": "accepted", "review": "rejected", "review_note": text},
        )
        cluster = {"cluster_id": text, "description": text}
        insert(store, "clusters", cluster | {"seed": 0, "round": 1, "name": text, "size": 1, "examples": [text]})
        insert(store, "failures", cluster | {"episode_id": text, "rank": 1, "label": text, "cited": [1]})
        skill = dict.fromkeys(("skill_id", "kind", "title", "when_to_use", "content"), text)
        insert(store, "skills", skill | {"seed": 0, "round": 1, "arm": "reshaped", "support": 1})
        insert(store, "episode_skills", {"episode_id": "won", "skill_id": text, "relation": "source"})
        add_results(store)
    return path
