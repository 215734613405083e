"""`envrig audit`: test each skill of a bank, and write the bank without those that harm."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from envrig.commands.candidate import bank_folder
from envrig.commands.dev_bench import bench, dev_tasks, retrieved
from envrig.errors import EnvrigError
from envrig.experiment.setup import Setup
from envrig.gating.audit import Effect, audit
from envrig.store.banks import skill_folders, write_prompt
from envrig.store.formats import print_table
from envrig.store.query import Answer


def audit_bank(setup: Setup, given: Path | None, output: Path, estimate: bool) -> list[Effect]:
    if output.exists() and not estimate:
        raise EnvrigError(f"{output} exists. Remove it, or name a new folder with --output.")
    with bank_folder(setup, given) as folder:
        found = skill_folders(folder)
        bank = {skill_id: skill for _, skill_id, skill in found}
        if not (tasks := dev_tasks(setup)):
            raise EnvrigError(
                "there is no dev task to audit on. Run again with a lower env.train_tasks, and env.dev_tasks above 0."
            )
        by_task = retrieved(setup, bank, tasks)
        rollouts = setup.params.gate.rollouts * sum(len(skills) + 1 for skills in by_task.values())
        print(f"{len(bank)} skills on {len(tasks)} dev tasks take {rollouts:,} rollouts.", file=sys.stderr)
        if estimate:
            return []
        with bench(setup, "audit") as playing:
            effects = audit(playing, bank, tasks, by_task)
        harmful = {effect.skill_id for effect in effects if effect.finding == "harms"}
        for place, skill_id, _ in found:
            if skill_id not in harmful:
                shutil.copytree(place, output / place.name)
    write_prompt(output, {skill_id: skill for skill_id, skill in bank.items() if skill_id not in harmful})
    print(f"Wrote {len(bank) - len(harmful)} of {len(bank)} skills to {output}.", file=sys.stderr)
    return sorted(effects, key=lambda effect: (effect.finding == "no evidence", -(effect.gain or 0)))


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
