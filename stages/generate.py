"""Propose first wrappers for the tasks that the objective wants changed."""

import sys
from itertools import chain

from envrig.experiment.stage import StageRun
from envrig.method.generate import LeadRow, ProposeJob, first_proposals
from envrig.method.rows import ClusterRow, FailureRow, Round, WrapperRow
from envrig.runner.runner import Runner


def proposals(run: StageRun, at: Round, arm: str) -> list[ProposeJob]:
    diagnosed = arm == "reshaped"
    return first_proposals(
        run.roles["designer"],
        run.objective,
        at,
        run.tasks(at),
        run.baseline(at, arm),
        run.read("cluster", at, ClusterRow) if diagnosed else [],
        run.read("cluster", at, FailureRow) if diagnosed else [],
        run.params.env.max_steps,
        run.links,
        run.read("cluster", at, LeadRow) if diagnosed and run.params.cluster.imported else [],
        arm,
    )


def generate(run: StageRun) -> None:
    def propose(runner: Runner, at: Round) -> None:
        ladders = []
        for arm in run.params.wrapping_arms:
            ladders += runner.run(proposals(run, at, arm))
            run.bill(runner, at, arm)
        if run.objective.behaviour and not any(ladders):
            print(
                f"envrig: warning: no wrapper was proposed against '{run.objective.behaviour}'. The offline designer "
                "reads only 'VERB without VERB', 'repeats', or one VERB, in the environment's own verbs.",
                file=sys.stderr,
            )
        run.write(at, WrapperRow, chain.from_iterable(ladders))

    run.for_each_round(propose)
