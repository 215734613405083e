"""SpreadsheetBench: change a workbook as a forum's question asks."""

from envrig.utils.errors import require_extra

require_extra("spreadsheetbench", "the spreadsheetbench bridge", "openpyxl")

from .environment import SpreadsheetBench  # noqa: E402

__all__ = ["SpreadsheetBench"]
