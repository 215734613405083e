"""Wrappers and episodes as text for a person."""

import textwrap
from collections.abc import Iterator, Sequence

from envrig.core import Action, Contract, Episode, Layer, Observation, Stage, Step

_MAX_CHANGED_STEPS, _MAX_CHARACTERS, _MAX_LISTED = 12, 600, 4


def layers_view(layers: Sequence[Layer]) -> str:
    return "\n".join(
        f"{layer.kind}:{at}\n{textwrap.indent(_content(layer), '    ')}" for at, layer in enumerate(layers)
    )


def _content(layer: Layer) -> str:
    if isinstance(layer, Stage):
        return "\n".join(map(str, layer.actions))
    if isinstance(layer, Contract):
        return str(Action(layer.use, layer.args or {})) if layer.use else layer.source.strip()
    return layer.task_id + (f" of {layer.env}" if layer.env else "")


def changes_view(episode: Episode) -> str:
    """Both sides of the steps that a layer changed, and a line for each of the others."""
    lines, changed = [], 0
    numbered = [("start", episode.opening), *((f"{t:5}", step) for t, step in enumerate(episode.steps))]
    for number, step in numbered:
        if step and changed >= _MAX_CHANGED_STEPS:
            lines.append(f"  ... and on to step {len(episode.steps) - 1}")
            break
        if step:
            changed += bool(step.changed_by and step.action)
            head = str(step.action or step.env_action or "")
            by = f"  [{', '.join(step.changed_by)}]" if step.changed_by else ""
            lines += [f"{number}  {_short(head)}{by}".rstrip(), *(f"         {line}" for line in _sides(step, episode))]
    return "\n".join([*lines, f"  end  {episode.outcome}" + (f": {episode.error}" if episode.error else "")])


def _sides(step: Step, episode: Episode) -> Iterator[str]:
    said, seen = step.env_observation, step.observation
    if step.action and step.env_action != step.action:
        yield f"the environment got:  {_short(str(step.env_action or 'nothing'))}"
    if step is not episode.opening and not step.action:
        return
    if not said or said.text != seen.text:
        yield from [f"the environment said: {_short(said.text)}"] if said else []
        yield f"the agent saw:        {_short(seen.text)}"
    if said:
        yield from _listing("no longer listed:    ", said, seen)
        yield from _listing("newly listed:        ", seen, said)
        yield from [f"data, as seen:        {_short(str(seen.data))}"] if said.data != seen.data else []


def _listing(label: str, one: Observation, other: Observation) -> Iterator[str]:
    if only := sorted(set(one.actions or ()).difference(other.actions or ())):
        more = f", and {len(only) - _MAX_LISTED} more" if len(only) > _MAX_LISTED else ""
        yield f"{label} {'; '.join(only[:_MAX_LISTED])}{more}"


def _short(text: str) -> str:
    flat, half = " ".join(text.split()), _MAX_CHARACTERS // 2
    return flat if len(flat) <= _MAX_CHARACTERS else f"{flat[:half]} [...] {flat[-half:]}"
