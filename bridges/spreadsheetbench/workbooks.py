"""Read a workbook's values, as stored or as LibreOffice calculates them."""

import io
import os
import re
import shutil
import subprocess
import tempfile
import warnings
import zipfile
from collections.abc import Collection
from contextlib import closing
from functools import cache, lru_cache
from pathlib import Path

import openpyxl

from envrig import EnvrigError
from envrig.envs.workspaces.workspace import Disk
from envrig.utils.process_tree import ProcessTree

MAX_UNPACKED_BYTES = 300_000_000
_SECONDS = 180
# By default LibreOffice trusts stored values, stale ones too, and fills in missing ones in an order that can be wrong.
_ALWAYS_RECALCULATE = """<oor:items xmlns:oor="http://openoffice.org/2001/registry">
<item oor:path="/org.openoffice.Office.Calc/Formula/Load">
<prop oor:name="OOXMLRecalcMode"><value>0</value></prop>
</item></oor:items>"""
Sheet = dict[tuple[int, int], object]  # the cells that hold something, by row and column
Values = dict[str, Sheet]

warnings.filterwarnings("ignore", module="openpyxl")  # of styles and extensions, which no comparison reads


class UnreadableError(EnvrigError):
    """The file is no workbook."""


def stored_values(workbook: bytes) -> Values:
    return _read(workbook, formulas=False)


def formulas_in(workbook: bytes) -> Values:
    """Only the sheets and cells that have one."""
    return {name: sheet for name, sheet in _read(workbook, formulas=True).items() if sheet}


def newer_functions(workbook: bytes) -> set[str]:
    """The functions that its formulas call and that Excel has gained since 2007, which a file marks with a prefix."""
    texts = (str(getattr(each, "text", each)) for sheet in formulas_in(workbook).values() for each in sheet.values())
    return {name for text in texts for name in re.findall(r"_xlfn\.[\w.]+(?=\()", text)}


def _read(workbook: bytes, formulas: bool) -> Values:
    values: Values = {}
    try:
        if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(workbook)).infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to more than {MAX_UNPACKED_BYTES:,} bytes")
        with closing(openpyxl.load_workbook(io.BytesIO(workbook), read_only=True, data_only=not formulas)) as opened:
            for sheet in opened.worksheets:
                sheet.reset_dimensions()  # a file may understate them
                cells = (cell for row in sheet.iter_rows() for cell in row if cell.value is not None)
                values[sheet.title] = {
                    (cell.row, cell.column): cell.value for cell in cells if not formulas or cell.data_type == "f"
                }
    except MemoryError:
        raise  # an error of the machine, and not of the workbook
    except Exception as error:  # openpyxl has no error of its own
        raise UnreadableError(f"the workbook cannot be read: {error!r:.200}") from error
    return values


@cache
def _release_of(program: str) -> str:
    printed = subprocess.run([program, "--version"], capture_output=True, text=True, errors="replace", check=False)
    if not (release := re.search(r"\d+(\.\d+)+", printed.stdout)):
        raise EnvrigError(f"{program} does not tell its version: {(printed.stderr or printed.stdout)[-300:]}")
    return release[0]


class Calculator:
    """LibreOffice, with a profile of its own so that several can run at once."""

    def __init__(self) -> None:
        if not (program := shutil.which("soffice") or shutil.which("libreoffice")):
            raise EnvrigError("formulas are graded with LibreOffice. Install it: apt-get install libreoffice-calc")
        self._program = program
        self._home = tempfile.TemporaryDirectory(prefix="envrig-calc-", ignore_cleanup_errors=True)
        (settings := Path(self._home.name, "profile", "user")).mkdir(parents=True)
        (settings / "registrymodifications.xcu").write_text(_ALWAYS_RECALCULATE, encoding="utf-8")
        self._recalculated = lru_cache(maxsize=8)(self._recalculate)  # an answer comes again with every rollout

    @property
    def version(self) -> tuple[str, str]:
        """Of what calculates a workbook, and of what reads it."""
        return _release_of(self._program), openpyxl.__version__

    def lacks(self, functions: Collection[str]) -> list[str]:
        """Those that it does not know, by the names that they have in a file."""
        book, saved = openpyxl.Workbook(), io.BytesIO()
        for function in (names := sorted(functions)):
            book.active.append([f"={function}(1)"])
        book.save(saved)
        [sheet] = self.values(saved.getvalue()).values()
        return [function for row, function in enumerate(names, 1) if sheet.get((row, 1)) == "#NAME?"]

    def values(self, workbook: bytes) -> Values:
        stored = stored_values(workbook)
        if not formulas_in(workbook):
            return stored
        try:
            # By position, since LibreOffice renames a sheet now and then.
            return dict(zip(stored, stored_values(self._recalculated(workbook)).values(), strict=True))
        except (UnreadableError, ValueError) as error:
            raise EnvrigError(f"LibreOffice damaged the workbook, so it is not graded: {error}") from error

    def _recalculate(self, workbook: bytes) -> bytes:
        home = Path(self._home.name)
        (given := home / "book.xlsx").write_bytes(workbook)
        (result := home / "out" / given.name).unlink(missing_ok=True)
        command = [self._program, f"-env:UserInstallation={(home / 'profile').as_uri()}", "--headless"]
        command += ["--convert-to", "xlsx:Calc MS Excel 2007 XML", "--outdir", str(result.parent), str(given)]
        variables = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(home), "LANG": "C.UTF-8"}
        with (home / "log").open("wb") as log, ProcessTree(command, variables, log) as office:
            exit_code = office.wait(_SECONDS)
        if (disk := Disk.under(home)).is_full:  # it may then leave out a part of the workbook, and say nothing
            raise disk.full_error("LibreOffice")
        if exit_code != 0 or not result.is_file():
            printed = (home / "log").read_text(encoding="utf-8", errors="replace")[-300:]
            why = f"it took more than {_SECONDS} s" if exit_code is None else f"exit code {exit_code}. {printed}"
            raise EnvrigError(f"LibreOffice could not recalculate the workbook, so it is not graded: {why}")
        return result.read_bytes()
