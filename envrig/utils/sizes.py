"""Sizes of prompts, without a tokenizer."""

CHARACTERS_PER_TOKEN = 3  # fewer than English has, since code, numbers and JSON have fewer still


def tokens_in(content: object) -> int:
    return len(str(content)) // CHARACTERS_PER_TOKEN + 1


def clip(text: str, characters: int) -> str:
    """Keep both ends of a text that is too long, and say how much of the middle went."""
    if len(text) <= characters:
        return text
    kept = max(characters // 2, 1)
    return f"{text[:kept]}\n[{len(text) - 2 * kept} characters left out]\n{text[-kept:]}"
