"""`envrig audit`: test each skill of a bank, and write the bank without those that harm."""

import json
import shutil
import sys
from dataclasses import asdict
from pathlib import Path

from envrig.experiment.candidate import bank_folder
from envrig.experiment.dev_bench import bench, dev_tasks, retrieved
from envrig.experiment.setup import Setup
from envrig.method.gate.audit import Effect, audit
from envrig.results.banks import PROMPT_FILE, bank_prompt, files_under, skill_folders
from envrig.results.store.query import Answer
from envrig.results.tables import print_table
from envrig.utils.errors import EnvrigError
from envrig.utils.outputs import Content, check_outputs, write_outputs


def audit_bank(setup: Setup, given: Path | None, output: Path, estimate: bool) -> list[Effect]:
    if not estimate:
        # A skill that is there already would pass for one that the audit kept.
        if output.is_dir() and any(output.iterdir()):
            raise EnvrigError(f"{output} exists. Remove it, or name a new folder with --output.")
        check_outputs([output / PROMPT_FILE])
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
        kept = {skill_id: skill for skill_id, skill in bank.items() if skill_id not in harmful}
        copies = {
            output / file.relative_to(folder): file
            for place, skill_id, _ in found
            if skill_id in kept
            for file in files_under(place)
            if file.is_file()
        }
        files: dict[Path, Content] = {copy: file.read_bytes() for copy, file in copies.items()}
        write_outputs(files | {output / PROMPT_FILE: bank_prompt(kept)})
        for copy, file in copies.items():
            shutil.copymode(file, copy)
    print(f"Wrote {len(kept)} of {len(bank)} skills to {output}.", file=sys.stderr)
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
