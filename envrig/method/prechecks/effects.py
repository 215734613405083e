"""What dry runs show of a wrapper."""

from collections.abc import Sequence

from envrig.core import Episode, Observation, Step


def failed_stage_action(episode: Episode) -> str | None:
    assert episode.opening
    before = episode.opening.env_observation
    for step in (step for step in episode.steps if not step.action):
        action, answer = step.env_action, step.env_observation
        if not (action and answer and before):
            return f"a Contract inside its Stage blocked one of the Stage's actions: {step.observation.text:.200}"
        # A text game has no error flag, and shrugs off what it does not list.
        unlisted = action.command is not None and before.actions and action.command not in before.actions
        if answer.error or (unlisted and answer.actions == before.actions):
            return f"its Stage's action '{action}' failed: {answer.error or answer.text:.200}"
        before = step.observation if answer.done else answer
    return None


def is_ended_by_stage(episode: Episode) -> bool:
    return any(step.env_observation.done for step in episode.steps if not step.action and step.env_observation)


def is_handed_a_win(episode: Episode) -> bool:
    acted_in = {step.part for step in episode.own_steps}
    return any(won and part not in acted_in for part, won in enumerate(episode.parts_won))


def makes_a_difference(episode: Episode) -> bool:
    assert episode.opening
    return len(episode.parts_won) > 1 or any(map(_differs, (episode.opening, *episode.own_steps)))


def _differs(step: Step) -> bool:
    return step.action != step.env_action or _content(step.observation) != _content(step.env_observation)


def _content(seen: Observation | None) -> object:
    return seen and (seen.text.split(), seen.actions, seen.data or None, seen.error)


def lets_the_agent_act(episodes: Sequence[Episode]) -> bool:
    """False if nothing gets through, if all is rewritten to one action, or if nothing is listed any more."""
    opening = episodes[0].opening
    assert opening and opening.env_observation
    if opening.env_observation.actions and opening.observation.actions == []:
        return False
    steps = [step for episode in episodes for step in episode.own_steps]
    arrived = {str(step.env_action) for step in steps if step.env_action and step.env_observation}
    carried_out = any(step.env_observation and not step.env_observation.error for step in steps)
    blocked = any(not step.env_action for step in steps)
    return bool(arrived) and (carried_out or not blocked) and (len(arrived) > 1 or not rewrites(episodes))


def rewrites(episodes: Sequence[Episode]) -> bool:
    return any(step.env_action not in (None, step.action) for episode in episodes for step in episode.own_steps)
