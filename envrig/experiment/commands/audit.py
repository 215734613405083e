"""`envrig audit`: test each skill of a bank, and write the bank without those that harm."""

import logging
import shutil
from pathlib import Path

from envrig.experiment.commands.banks import bank_folder, dev_tasks, paired_rollouts, retrieved
from envrig.experiment.setup import Setup
from envrig.method.gate.audit import Effect, audit
from envrig.results.banks import PROMPT_FILE, SETTINGS_FILE, bank_prompt, files_under, skill_folders
from envrig.utils.errors import EnvrigError
from envrig.utils.outputs import Content, check_outputs, write_outputs

logger = logging.getLogger(__name__)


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
        logger.info("%s skills on %s dev tasks take %s rollouts.", len(bank), len(tasks), f"{rollouts:,}")
        if estimate:
            return []
        with paired_rollouts(setup, "audit") as playing:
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
        copies |= {output / file.name: file for file in folder.glob(SETTINGS_FILE)}
        files: dict[Path, Content] = {copy: file.read_bytes() for copy, file in copies.items()}
        write_outputs(files | {output / PROMPT_FILE: bank_prompt(kept)})
        for copy, file in copies.items():
            shutil.copymode(file, copy)
    logger.info("Wrote %s of %s skills to %s.", len(kept), len(bank), output)
    return sorted(effects, key=lambda effect: (effect.finding == "no evidence", -(effect.gain or 0)))
