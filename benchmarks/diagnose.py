"""How well, and how fast, `envrig diagnose` works offline. Each part starts from a log file.

Usage: python benchmarks/diagnose.py planted | chance | speed | labelled FOLDER | wrong FOLDER

planted   Adjusted mutual information (AMI) between the clusters and the causes that were planted.
chance    What is found when the verdicts are shuffled, so that there is nothing to find.
speed     The whole command, on 10,000 failures and 10,000 wins.
labelled  AMI with people's labels. FOLDER holds episodes.jsonl and labels.json.
wrong     How many losses in the tau-bench logs in FOLDER get a first wrong call, and what their wins alone give.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from sklearn.cluster import KMeans
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import adjusted_mutual_info_score as ami

from envrig.logs.diagnosis.search import Finding, Search
from envrig.logs.diagnosis.traces import trace_of, with_tasks_apart
from envrig.logs.diagnosis.wrong_calls import first_wrong_calls
from envrig.logs.importing.importer import import_logs
from envrig.results.store.episodes import stored_episodes
from envrig.results.store.query import query_store

ENVRIG = str(Path(sys.executable).parent / "envrig")
UNEXPLAINED = 0.1  # the share of losses that have none of the four causes
SEEDS = range(100, 105)  # the method was developed on 0 to 2

Turn = tuple[str | None, dict[str, str], str]  # a tool, its arguments and its answer. Without a tool, the user answers.
Agent = Callable[[random.Random, int, set[int]], Iterator[Turn]]  # plays a task with some of the flaws 0 to 3


class Planted(NamedTuple):
    record: dict[str, Any]
    cause: int | None
    flaws: set[int]


def support_desk(rng: random.Random, task: int, flaws: set[int]) -> Iterator[Turn]:
    """Flaws: acts without verifying, retries a failed call unchanged, guesses an order's id, gives up early."""
    order, errand = f"OR{rng.randrange(10**6)}", ("refund", "exchange", "cancel", "reroute")[task % 4]

    def asides(most: int) -> Iterator[Turn]:
        for _ in range(rng.randrange(most + 1)):
            tool = rng.choice(["search_help", "get_stock", "get_carrier", "add_note", "get_invoice", None, None])
            query = f"topic {rng.randrange(30)}"
            if tool and rng.random() < 0.08:
                yield tool, {"query": f"{query}?"}, "Error: bad query"
            yield tool, {"query": query}, f"About {query}: " + "lorem ipsum " * rng.randrange(40)

    yield "find_customer", {"name": f"customer {task}"}, "Found."
    yield from asides(2)
    if 3 in flaws:
        yield None, {}, "That is a pity."
        return
    if 0 not in flaws:
        yield "verify_identity", {"name": f"customer {task}"}, "Verified."
    yield from asides(8)
    if 1 in flaws:
        yield from [(rng.choice(["get_stock", "get_carrier", "get_invoice"]), {"query": ""}, "Error: empty")] * 3
    yield "list_orders", {}, f"Orders: {order}, OR{rng.randrange(10**6)}"
    yield from asides(10)
    yield errand, {"order": f"OR{rng.randrange(10**6)}" if 2 in flaws else order}, "Done."
    yield from asides(8)
    yield "close_ticket", {}, "Closed."


def build_shell(rng: random.Random, task: int, flaws: set[int]) -> Iterator[Turn]:
    """Flaws: no test after the last edit, rereads a file in a loop, leaves the build broken, wipes its own work.

    Written after the method was fixed, to test it on tools and flaws that it was not developed on.
    """

    def run(command: str, output: str = "", code: int = 0) -> Turn:
        prefix = rng.choice(["", "", f"cd /srv/app{task % 7} && ", "CI=1 "])
        return "terminal", {"command": prefix + command}, f"Exit code: {code}\n{output}"

    def looking(most: int) -> Iterator[Turn]:
        for _ in range(rng.randrange(most + 1)):
            program = rng.choice(["rg -n", "head", "ls", "wc -l", "git log", "git status", "jq", "tree"])
            target = f"src/part{rng.randrange(25)}.rs"
            yield run(f"{program} {target}", f"about {target}", int(rng.random() < 0.1))

    def edit() -> Turn:
        return run(f"patch -p1 <<'END'\n+cargo test; fix {rng.random()}\nEND", "patched")

    yield from looking(6)
    if rng.random() < 0.5:
        yield run("cargo test", "1 failed", 101)
    for _ in range(rng.randrange(3, 7) * (1 in flaws)):
        yield run("head src/main.rs", "fn main()")
        yield from looking(1)
    for _ in range(rng.randrange(1, 4)):
        yield edit()
        yield from looking(2)
        if rng.random() < 0.3:
            yield run("make dist", f"missing symbol {rng.random()}", 2)
            yield edit()
        yield run("cargo test", f"ok in {rng.random()} s")
    if 3 in flaws:
        yield run(rng.choice(["git reset --hard", "git reset --hard HEAD~1"]))
    if 0 in flaws:
        yield edit()
    yield run("make dist", "linker failed", 2) if 2 in flaws else run("make dist", "built")
    yield from looking(2)
    yield "hand_in", {}, "Received."


def planted_logs(agent: Agent, losses: int, noise: float, seed: int) -> Iterator[Planted]:
    """As many wins as losses, each with its cause. With the chance `noise`, any episode shows any flaw harmlessly."""
    rng = random.Random(seed)
    for number in range(2 * losses):
        won, tasks = number % 2, losses // 2
        task = int(tasks * rng.random() ** (1 if won else 1.5))  # some tasks are harder
        cause = None if won or rng.random() < UNEXPLAINED else rng.choices(range(4), [4, 3, 2, 1.5])[0]
        flaws = {flaw for flaw in range(4) if flaw == cause or rng.random() < noise}
        messages: list[dict[str, object]] = [{"role": "user", "content": f"Case {number}"}]
        for tool, arguments, answer in agent(rng, task, flaws):
            calls = [{"id": "c", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}]
            messages.append({"role": "assistant", "content": "Let me see.", "tool_calls": calls if tool else None})
            messages.append({"role": "tool" if tool else "user", "tool_call_id": "c", "content": answer})
        yield Planted({"task_id": str(task), "trial": number, "reward": won, "messages": messages}, cause, flaws)


def imported(records: Iterable[object], folder: str) -> Path:
    log, store = Path(folder) / "log.jsonl", Path(folder) / "logs.duckdb"
    log.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
    import_logs([log], store)
    return store


def findings_in(records: Iterable[object], by: str = "goal") -> dict[str, Finding]:
    """The cluster of each loss, under an attribute of its episode."""
    with tempfile.TemporaryDirectory() as folder:
        episodes = {each.id: each for each in stored_episodes(imported(records, folder), "true")}
    found = Search([trace_of(each) for each in episodes.values()]).findings()
    return {getattr(episodes[member.episode_id], by): each for each in found for member in each.members}


def recovered(agent: Agent, losses: int, noise: float, seed: int) -> tuple[float, float]:
    """Our score, and that of an oracle that sees which flaws a loss has and picks the commonest cause among them.

    Both are over all losses: those without a planted cause are a fifth class.
    """
    logs = list(planted_logs(agent, losses, noise, seed))
    found = findings_in(each.record for each in logs)
    lost = [each for each in logs if not each.record["reward"]]
    causes = [str(each.cause) for each in lost]
    ours, oracle = (
        [found[f"Case {each.record['trial']}"].name for each in lost],
        [min(each.flaws, default=4) for each in lost],
    )
    return ami(causes, ours), ami(causes, oracle)


def planted() -> None:
    for agent in (support_desk, build_shell):
        for losses, noise in ((400, 0.0), (400, 0.02), (400, 0.05), (100, 0.02)):
            ours, oracle = zip(*(recovered(agent, losses, noise, seed) for seed in SEEDS), strict=True)
            scores = f"{mean(ours):.2f} ({min(ours):.2f} to {max(ours):.2f}), the oracle {mean(oracle):.2f}"
            print(f"{agent.__name__}, {losses} losses, noise {noise:.0%}: AMI {scores}", flush=True)


def shuffled(agent: Agent, losses: int, seed: int) -> list[dict[str, Any]]:
    records = [each.record for each in planted_logs(agent, losses, 0.02, seed)]
    rewards = random.Random(seed).sample([record["reward"] for record in records], len(records))
    return [record | {"reward": reward} for record, reward in zip(records, rewards, strict=True)]


def chance() -> None:
    for losses in (20, 400):
        logs = (shuffled(agent, losses, seed) for agent, seed in product((support_desk, build_shell), SEEDS))
        runs = [{each.evidence for each in findings_in(records).values()} for records in logs]
        strong, weak = (sum(evidence in run for run in runs) for evidence in ("strong", "weak"))
        print(f"{losses} losses: of {len(runs)} logs, {strong} have a strong finding and {weak} a weak one", flush=True)


def speed() -> None:
    with tempfile.TemporaryDirectory() as folder:
        store = imported((each.record for each in planted_logs(support_desk, 10_000, 0.02, 0)), folder)
        [(steps,)] = query_store(store, "SELECT avg(steps) FROM episodes").rows
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        subprocess.run([ENVRIG, "diagnose", "--store", store], cwd=folder, check=True)
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{steps:.0f} steps an episode: {wall:.0f} s of wall time, {cpu:.0f} s of CPU time")


def labelled(folder: Path) -> None:
    records = [json.loads(line) for line in (folder / "episodes.jsonl").read_text(encoding="utf-8").splitlines()]
    labels = json.loads((folder / "labels.json").read_text(encoding="utf-8"))
    truth = [labels[record["id"]]["label"] for record in records]
    found = {task: each.name for task, each in findings_in(records, "task_id").items()}
    score = ami(truth, [found[record["id"]] for record in records])
    print(f"envrig diagnose, offline: AMI {score:.2f}, {len(set(found.values()))} clusters of {len(records)} failures")
    floors = {
        "whole transcript": [json.dumps(record["messages"]) for record in records],
        "last three messages": [json.dumps(record["messages"][-3:]) for record in records],
        "the annotators' one-line causes": [labels[record["id"]]["annotator_note"] for record in records],
    }
    for name, texts in floors.items():
        vectors = TfidfVectorizer().fit_transform(texts)
        scores = [ami(truth, KMeans(len(set(truth)), n_init=10, random_state=s).fit_predict(vectors)) for s in range(5)]
        print(f"TF-IDF and k-means with the true k, {name}: AMI {mean(scores):.2f}")


def wrong(logs: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        import_logs([logs], store := Path(folder) / "logs.duckdb")
        traces = [trace_of(each) for each in with_tasks_apart(stored_episodes(store, "true"))]
    losses, won = [each for each in traces if not each.won], {each.task_id for each in traces if each.won}
    shown, hidden = first_wrong_calls(traces), first_wrong_calls([replace(each, expected=None) for each in traces])
    print(f"{sum(each.id in shown for each in losses)} of {len(losses)} losses get a call, and", end=" ")
    print(f"{sum(each.id in shown for each in traces if each.won)} of {len(traces) - len(losses)} wins")
    pairs = [(shown.get(each.id), hidden.get(each.id)) for each in losses if each.task_id in won]
    same = sum(bool(a and b and (a.step, a.tool) == (b.step, b.tool)) for a, b in pairs)
    print(f"by wins alone: of {len(pairs)} with a win, {sum(bool(b) for _, b in pairs)} get one, {same} the same")
    leads = 0
    for seed in range(100):
        verdicts = random.Random(seed).sample([each.won for each in traces], len(traces))
        found = Search([replace(each, won=won) for each, won in zip(traces, verdicts, strict=True)]).findings()
        leads += found[0].evidence in ("strong", "grader")
    print(f"with the verdicts shuffled, {leads} of 100 lead with a finding")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["planted"]:
            planted()
        case ["chance"]:
            chance()
        case ["speed"]:
            speed()
        case ["labelled", folder]:
            labelled(Path(folder))
        case ["wrong", folder]:
            wrong(Path(folder))
        case _:
            sys.exit(__doc__)
