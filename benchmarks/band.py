"""Our band rule against the paper's, with the same designer: python benchmarks/band.py DATA [--tasks N] [--skip N]

Each task's final version, which is its accepted wrapper or else the task itself, is measured on new rollouts.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from envrig.core import Episode
from envrig.experiment.setup import Setup
from envrig.method.baseline import play_baseline
from envrig.method.cluster import cluster_failures
from envrig.method.generate import first_proposals
from envrig.method.objectives.band import Band
from envrig.method.objectives.trial import Trial
from envrig.method.protocols import Direction
from envrig.method.rollouts import ArmAgent, Rollout
from envrig.method.rows import Round, WrapperRow
from envrig.method.tasks import training_tasks
from envrig.method.validate import validate_wrappers
from envrig.params import DesignerParams, Params
from envrig.runner.jobs import Plan
from envrig.runner.journal import Journal

LOW, HIGH, ROLLOUTS, ATTEMPTS = 0.3, 0.7, 5, 5
SPENT: Counter[str] = Counter()


@dataclass(frozen=True)
def limited_to(rollouts: int) -> DesignerParams:
    return DesignerParams(band=(LOW, HIGH), band_rollouts=rollouts)


class PapersRule(Band):
    """Five rollouts, accepted at two or three wins, at most five times. It has free checks too, and bisects."""

    def direction(self, baseline: Sequence[Episode]) -> Direction | None:
        rate = sum(episode.won for episode in baseline) / len(baseline)
        return "easier" if rate < LOW else "harder" if rate > HIGH else None

    def judge(self, trial: Trial) -> Plan[None]:
        left, candidates = ATTEMPTS - sum(bool(each.episodes) for each in trial.brief.attempts), list(trial.candidates)
        while candidates and left and not trial.is_settled:
            candidate = candidates.pop(middle := len(candidates) // 2)
            if (yield from trial.play(candidate, ROLLOUTS)):
                left -= 1
                if LOW <= candidate.wins / ROLLOUTS <= HIGH:
                    candidate.rule("accepted", candidate.summary)
                else:
                    candidate.rule("too_easy" if candidate.wins / ROLLOUTS > HIGH else "too_hard", candidate.summary)
                    candidates = candidates[middle:] if candidate.ruling == "too_easy" else candidates[:middle]


class WithinPapersBudget(Band):
    """Our rule, with `band_rollouts` for all of a task's ladders together."""

    def judge(self, trial: Trial) -> Plan[None]:
        left = self.params.band_rollouts - SPENT[trial.brief.task.id]
        if left > 0:
            yield from Band(limited_to(left)).judge(trial)
            SPENT[trial.brief.task.id] += sum(len(candidate.played) for candidate in trial.candidates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--skip", type=int, default=0, help="100 gives other games of the training split, for tuning")
    parser.add_argument("--measure", type=int, default=100, help="new rollouts for each final version")
    parser.add_argument("--journal", type=Path, help="keeps the rollouts for another run")
    given = parser.parse_args()
    setup, at = Setup(Params.checked({"env": {"bridge": "alfworld", "data": given.data}}, "")), Round(0)
    with setup.make_env() as env:
        tasks = training_tasks(env, setup.params.env)[given.skip :][: given.tasks]
    rollout_config, designer, ids = setup.rollout_config(), setup.roles["designer"], {(None, task.id) for task in tasks}

    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Journal(given.journal or Path(scratch) / "journal")) as journal,
        setup.runner(journal, ["agent"]) as runner,
    ):

        def in_band(wrappers: dict[str, WrapperRow]) -> dict[str, bool]:
            found = {}
            for task in tasks:
                row = wrappers.get(task.id)
                wrapped = {"wrapper_id": row.wrapper_id, "layers": row.layers} if row else {}
                played = runner.run(
                    [Rollout(rollout_config, "measure", at, task, n, **wrapped) for n in range(given.measure)]
                )
                found[task.id] = LOW <= sum(each.record.won for each in played) / given.measure <= HIGH
            return found

        baseline = play_baseline(runner, ArmAgent(rollout_config, at), tasks, ROLLOUTS)
        clusters = cluster_failures(runner, designer, setup.embed, at, baseline)
        print(f"{len(tasks)} tasks; in band before wrapping: {sum(in_band({}).values())}", flush=True)
        for name, rule in (
            ("ours", Band(limited_to(setup.params.designer.band_rollouts))),
            ("ours, at most 25 a task", WithinPapersBudget(limited_to(ROLLOUTS * ATTEMPTS))),
            ("paper", PapersRule(limited_to(ROLLOUTS))),
        ):
            proposals = first_proposals(designer, rule, at, tasks, baseline, *clusters, rollout_config.max_steps)
            first = [row for ladder in runner.run(proposals) for row in ladder]
            wrappers, spent = validate_wrappers(
                runner,
                ArmAgent(rollout_config, at, "reshaped"),
                rule,
                setup.params.designer.max_revisions,
                proposals,
                first,
                ids,
            )
            accepted = {row.task_id: row for row in wrappers if row.status == "accepted"}
            final = in_band(accepted)
            true = sum(final[task_id] for task_id in accepted)
            print(
                f"{name}: {len(accepted)} wrappers accepted, {true} truly in band ({true / len(accepted):.0%}); "
                f"{sum(final.values())} tasks in band; {len(spent) / len(tasks):.1f} validation rollouts a task, "
                f"{len(spent) / max(true, 1):.1f} per wrapper truly in band; "
                f"{sum('limit_steps' in repr(row.layers) for row in accepted.values())} accepted with a step limit",
                flush=True,
            )


if __name__ == "__main__":
    main()
