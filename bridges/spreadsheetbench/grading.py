"""Compare a workbook with the answer."""

from envrig.utils.errors import EnvrigError

from .cells import same_value
from .dataset import Case, Record
from .positions import areas_of
from .workbooks import Calculator, UnreadableError, Values, formula_cells, newer_functions, stored_values


def passes(output: bytes, case: Case, record: Record, calculator: Calculator) -> bool:
    """A wrong result is no failure if it may come from a function of Excel's that LibreOffice lacks."""
    try:
        found = calculator.values(output)
    except UnreadableError:
        return False
    if _matches(found, answer := case.answer.read_bytes(), record, calculator):
        return True
    # The answer itself is spared, so that a task which cannot be won is named as that.
    added = output != answer and (used := newer_functions(output)) and used - newer_functions(case.given.read_bytes())
    if added and (lacking := calculator.lacks(added)):
        raise EnvrigError(
            f"the output uses {lacking[0].rpartition('.')[2]}, which LibreOffice {calculator.version[0]} lacks, "
            "so it is not graded. A later release may have it."
        )
    return False


def _matches(found: Values, answer: bytes, record: Record, calculator: Calculator) -> bool:
    expected, formulas = stored_values(answer), formula_cells(answer)
    # The answer is otherwise kept as shipped, since LibreOffice lacks some of Excel's functions.
    if formulas and not any(place in expected[sheet] for sheet, place in formulas):
        expected = calculator.values(answer)
    areas = areas_of(record.answer_position, record.answer_sheet, list(expected))
    return all(area.sheet in found for area in areas) and all(
        same_value(found[area.sheet].get(place), expected[area.sheet].get(place))
        for area in areas
        for place in found[area.sheet].keys() | expected[area.sheet].keys()
        if place[0] in area.rows and place[1] in area.columns
    )
