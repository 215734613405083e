"""Try each wrapper on fresh rollouts, and have the designer revise it until one is accepted."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from envrig.core.layers import Chain
from envrig.method.objectives import OBJECTIVES
from envrig.method.proposals import Proposal
from envrig.method.rollouts import Player, Rollout
from envrig.method.rows import EpisodeRow, Status, WrapperRow
from envrig.params import DesignerParams
from envrig.roles import Attempt, Ruling
from envrig.running.jobs import Plan
from envrig.running.runner import Runner

_STATUS: dict[Ruling, Status] = {"accepted": "accepted", "cheating": "refused"}


def validate_wrappers(
    runner: Runner,
    player: Player,
    params: DesignerParams,
    proposals: Sequence[Proposal],
    first_wrappers: Sequence[WrapperRow],
    training_ids: Collection[str],
) -> tuple[list[WrapperRow], list[EpisodeRow]]:
    """Every wrapper that was tried, with its status and reason, and every rollout."""
    objective = OBJECTIVES[params.objective](params.rollouts)
    wrappers: list[WrapperRow] = []
    episodes: list[EpisodeRow] = []

    def refine(proposal: Proposal, row: WrapperRow | None) -> Plan[None]:
        while row:
            played: list[EpisodeRow] = []
            ruling: Ruling
            if stray := _chained_outside(row, training_ids):
                ruling, reason = "cheating", f"its Chain names '{stray}', which is no training task"
            else:
                task, at = proposal.brief.task, proposal.round
                played = yield [
                    Rollout(player, "validate", at, task, index, "reshaped", row.wrapper_id, row.layers)
                    for index in range(objective.rollouts)
                ]
                ruling, reason = objective.judge([each.record for each in played])
            status, wins = _STATUS.get(ruling, "rejected"), sum(each.record.won for each in played)
            wrappers.append(replace(row, status=status, reason=reason, rollouts=len(played), successes=wins))
            episodes.extend(played)
            # An outage is no fault of the wrapper's: the next run plays those rollouts again, and goes on from there.
            if ruling == "accepted" or any(each.retry for each in played) or row.attempt >= params.max_revisions:
                return
            attempt = Attempt(row.wrapper, [each.record for each in played], ruling, reason)
            proposal = replace(proposal, brief=replace(proposal.brief, attempts=[*proposal.brief.attempts, attempt]))
            [row] = yield [proposal]

    first = {row.task_id: row for row in first_wrappers}
    runner.drive([refine(proposal, first.get(proposal.brief.task.id)) for proposal in proposals])
    return sorted(wrappers, key=lambda row: (row.task_id, row.attempt)), sorted(
        episodes, key=lambda row: row.episode_id
    )


def _chained_outside(row: WrapperRow, training_ids: Collection[str]) -> str | None:
    chained = (layer.task_id for layer in row.layers if isinstance(layer, Chain))
    return next((task_id for task_id in chained if task_id not in training_ids), None)
