"""Sizes of prompts, without a tokenizer."""

from bisect import bisect_right
from collections.abc import Callable

CHARACTERS_PER_TOKEN = 3  # fewer than English has, since code, numbers and JSON have fewer still
MIN_PART = 120  # characters, under which a part of a prompt says nothing


def tokens_in(content: object) -> int:
    return len(str(content)) // CHARACTERS_PER_TOKEN + 1


def clip(text: str, characters: int) -> str:
    """Keep both ends of a text that is too long, and say how much of the middle went."""
    if len(text) <= characters:
        return text
    kept = max(characters // 2, 1)
    return f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"


def fitted(render: Callable[[int], str], characters: int) -> str:
    """The fullest text that fits, where `render(cap)` cuts each of its parts to `cap`. So only the longest are cut."""
    return whole if len(whole := render(characters)) <= characters else render(largest_cap(render, characters))


def largest_cap(render: Callable[[int], str], characters: int) -> int:
    caps = range(MIN_PART, max(characters, MIN_PART) + 1)
    return caps[max(bisect_right(caps, characters, key=lambda cap: len(render(cap))) - 1, 0)]
