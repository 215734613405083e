"""The two scorers: OfficeQA's own, and exact match with F1 as the paper's reference code has them."""

import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAX_ANSWER_CHARS = 250
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")
_THOUSANDS = re.compile(r"(?<![\d.])\d{1,3}(?:,\d{3})+(?!\d)")
_UNITS = {"trillion": "trillions?", "billion": "billions?|b", "million": "millions?|m", "thousand": "thousands?|k"}
_UNIT_DISTANCE = 20
_PUNCTUATION = str.maketrans("", "", "".join(set(string.punctuation) - set(".-%")))
_IGNORED = {"million", "millions", "billion", "billions", "dollar", "dollars", "nominal"}


class _Number(NamedTuple):
    value: float
    unit: str | None

    @property
    def is_year(self) -> bool:
        return 1900 <= self.value <= 2100 and self.value.is_integer()


def official_match(gold: str, answer: str, tolerance: float = 0) -> bool:
    tagged = re.findall(r"<FINAL_ANSWER>(.*?)</FINAL_ANSWER>", answer, re.IGNORECASE | re.DOTALL)
    answer = (tagged[-1] if tagged else answer).strip()
    if len(answer.splitlines()) != 1 or len(answer) > _MAX_ANSWER_CHARS or "unable to determine" in answer.lower():
        return False
    if not (expected := _numbers(gold)):
        return not _numbers(answer) and _plain(gold) == _plain(answer)
    if re.search(r"<[^>]*>", answer):
        return False
    if re.fullmatch(r"\[[-\u2212\d\s.,$%]+\]", gold.strip()) and len(expected) > 1:
        return any(_in_order(expected, each, tolerance) for each in _regroupings(answer, len(expected)))
    given = _numbers(answer)
    if not (any(each.is_year for each in expected) or (len(expected) == 1 and _words(gold))):
        given = [each for each in given if not each.is_year]
    ours, theirs = _words(gold), _words(answer)
    words_agree = not ours or (bool(theirs) and (ours in theirs or theirs in ours))
    expected, given = (sorted(numbers, key=lambda number: number.value) for numbers in (expected, given))
    return words_agree and _in_order(expected, given, tolerance)


def _in_order(expected: Sequence[_Number], given: Sequence[_Number], tolerance: float) -> bool:
    return len(expected) == len(given) and all(
        abs(one.value - other.value) <= tolerance * abs(one.value) and len({one.unit, other.unit} - {None}) < 2
        for one, other in zip(expected, given, strict=True)
    )


def _numbers(text: str) -> list[_Number]:
    text = re.sub(r"[$€£¥]", "", text.replace("\u2212", "-").lower())
    text = _THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    text = re.sub(r"\(\s*(?!(?:19\d\d|20\d\d|2100)\s*\))(\d+(?:\.\d+)?)\s*%?\s*\)", r"-\1", text)
    numbers = []
    for found in _NUMBER.finditer(text):
        around = text[max(found.start() - _UNIT_DISTANCE, 0) : found.end() + _UNIT_DISTANCE]
        unit = next((unit for unit, forms in _UNITS.items() if re.search(rf"\b(?:{forms})\b", around)), None)
        numbers.append(_Number(float(found[0]), unit))
    return numbers


def _regroupings(answer: str, length: int) -> Iterator[list[_Number]]:
    """Each way to read the commas as separators or as marks of thousands that gives so many numbers."""
    marks = [found.start() for found in re.finditer(r"(?<=\d),(?=\d{3}(?!\d))", answer)][:12]
    for choice in range(2 ** len(marks)):
        cuts = {mark for bit, mark in enumerate(marks) if choice >> bit & 1}
        if len(numbers := _numbers("".join(" " if at in cuts else each for at, each in enumerate(answer)))) == length:
            yield numbers


def _words(text: str) -> str:
    without_units = re.sub(rf"\b(?:{'|'.join(_UNITS.values())}|percent)\b", " ", text.lower())
    words = " ".join(re.findall(r"[^\W\d_]+", without_units))
    return words if len(words) >= 2 else ""


def _plain(text: str) -> str:
    return " ".join(re.sub(r"\([^)]*\)", " ", text.lower().strip().strip("\"'")).split())


def exact_match(gold: str, answer: str) -> bool:
    return _tokens(gold) == _tokens(answer)


def f1(gold: str, answer: str) -> float:
    expected, given = Counter(_tokens(gold)), Counter(_tokens(answer))
    return 2 * (expected & given).total() / (expected.total() + given.total()) if expected or given else 1.0


def _tokens(text: str) -> list[str]:
    return [word for word in text.lower().translate(_PUNCTUATION).split() if word not in _IGNORED]
