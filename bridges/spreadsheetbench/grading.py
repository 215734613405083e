"""Compare a workbook with the answer, by the official scorer's rules."""

from contextlib import suppress
from datetime import datetime, time, timedelta

from envrig import EnvrigError

from .dataset import Case, Record, areas_of
from .workbooks import Calculator, UnreadableError, Values, formulas_in, newer_functions, stored_values

_EPOCH = datetime(1899, 12, 30)


def passes(output: bytes, case: Case, record: Record, calculator: Calculator) -> bool:
    """A wrong result is no failure if it may come from a function of Excel's that LibreOffice lacks."""
    try:
        found = calculator.values(output)
    except UnreadableError:
        return False
    if _matches(found, answer := case.answer.read_bytes(), record, calculator):
        return True
    # The answer itself is exempt, so that a task which cannot be won is reported as that.
    if output == answer or not (used := newer_functions(output)):
        return False
    added = used - newer_functions(case.given.read_bytes())
    if added and (lacking := calculator.lacks(added)):
        raise EnvrigError(
            f"the output uses {lacking[0].rpartition('.')[2]}, which LibreOffice {calculator.version[0]} lacks, "
            "so it is not graded. A later release may have it."
        )
    return False


def _matches(found: Values, answer: bytes, record: Record, calculator: Calculator) -> bool:
    expected, formulas = stored_values(answer), formulas_in(answer)
    # The answer is otherwise kept as shipped, since LibreOffice lacks some of Excel's functions.
    if formulas and not any(place in expected[sheet] for sheet, cells in formulas.items() for place in cells):
        expected = calculator.values(answer)
    areas = areas_of(record.answer_position, record.answer_sheet, list(expected))
    return all(area.sheet in found for area in areas) and all(
        same_value(found[area.sheet].get(place), expected[area.sheet].get(place))
        for area in areas
        for place in found[area.sheet].keys() | expected[area.sheet].keys()
        if place[0] in area.rows and place[1] in area.columns
    )


def same_value(one: object, other: object) -> bool:
    one, other = _comparable(one), _comparable(other)
    return type(one) is type(other) and one == other


def _comparable(value: object) -> object:
    if isinstance(value, int | float | str):
        with suppress(ValueError, OverflowError):
            return round(float(value), 2)
    if isinstance(value, datetime):
        return float(round((value - _EPOCH) / timedelta(days=1)))
    if isinstance(value, time):
        return str(value)[:-3]
    return "" if value is None else value
