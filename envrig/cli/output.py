"""Print what the commands found: for a person, or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import asdict

import polars as pl

from envrig.envs.checks.conformance import CheckReport
from envrig.experiment.commands.try_wrapper import Tried
from envrig.logs.diagnosis.summary import Summary
from envrig.method.gate.audit import Effect
from envrig.method.gate.promotions import Decision
from envrig.results.store.query import Answer
from envrig.results.tables import print_table
from envrig.utils.texts import printable

_HEADLINES = {
    "promoted": "The new bank is promoted",
    "rejected": "The current bank stays",
    "undecided": "The gate cannot decide",
    "went_back": "Gone back",
}


def print_report(report: CheckReport, as_json: bool) -> None:
    if as_json:
        print(json.dumps(asdict(report) | {"broken": list(report.broken), "reasons": report.broken}, indent=2))
    else:
        print(printable(str(report)))


def print_diagnosis(summary: Summary, as_json: bool) -> None:
    print(json.dumps(asdict(summary), indent=2) if as_json else printable("\n".join(summary.lines())))


def print_findings(tables: Sequence[pl.DataFrame], lines: Sequence[str]) -> None:
    for table in tables:
        print_table(Answer(table.columns, table.rows()))
    print(*lines, sep="\n")


def print_tried(tried: Tried, as_json: bool) -> None:
    verdict = "Accepted" if tried.accepted else "Refused" if tried.refused else "Rejected"
    text = f"{tried.view}\n\n{verdict}: {tried.reason}".strip()
    print(json.dumps(asdict(tried), indent=2) if as_json else printable(text))


def print_effects(effects: list[Effect], as_json: bool) -> None:
    if as_json:
        print(json.dumps([asdict(effect) for effect in effects], indent=2))
    elif effects:
        gains = ["-" if each.gain is None else f"{each.gain * 100:+.1f}" for each in effects]
        rows = [
            (e.finding, gain, e.tasks, e.better, e.worse, e.errors, e.title)
            for e, gain in zip(effects, gains, strict=True)
        ]
        print_table(Answer(["finding", "points", "tasks", "better", "worse", "errors", "skill"], rows))


def print_decision(decision: Decision, as_json: bool) -> None:
    print(decision.model_dump_json(indent=2) if as_json else printable(described(decision)))


def described(decision: Decision) -> str:
    lines = [f"{_HEADLINES[decision.outcome]}: {decision.reason}."]
    if found := decision.evidence:
        figures = {"success %": (100 * found.success[0], 100 * found.success[1]), found.cost_unit: found.cost}
        lines += [f"On {found.tasks} dev tasks, from the current bank to the candidate:"]
        lines += [
            f"  {name}: {old:,.2f} to {new:,.2f}" for name, (old, new) in (*figures.items(), *found.unsafe.items())
        ]
        lines += [f"  gain by seed, in points: {', '.join(f'{gain * 100:+.1f}' for gain in found.gain_by_seed)}"]
        lines += [f"  pairs left out for an error: {found.errors}"] if found.errors else []
    now = f"{decision.current}, in promotions/current" if decision.current else "none"
    return "\n".join([*lines, f"The promoted bank is {now}."])
