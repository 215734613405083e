"""Find the log files in a folder, and read the JSON records in each."""

import bz2
import codecs
import gzip
import lzma
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from io import BufferedIOBase
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pydantic_core import from_json

from envrig.utils.errors import EnvrigError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError, ZstdFile
else:
    from backports.zstd import ZstdError, ZstdFile, zipfile

MAX_FILE_BYTES = 20_000_000_000
MAX_DOCUMENT_BYTES = 500_000_000
MAX_LINE_BYTES = 100_000_000  # also for one sample of a zip
MAX_UNPACKED_BYTES = 5_000_000_000
MAX_PACKING = 500  # times its own size, which a packed file may unpack to beyond a line's limit
MAX_NESTING = 200  # the parser's own

SUFFIXES = (".json", ".traj", ".eval", ".jsonl", ".ndjson")
_ROTATED_OR_PACKED = re.compile(r"(?:[.-]\d[\d_.:TZ-]*)?(?:\.(?:gz|zst|zstd|bz2|xz))?$", re.IGNORECASE)
_UNPACKERS: dict[bytes, Callable[[Path], BufferedIOBase]] = {
    b"\x1f\x8b": gzip.GzipFile,
    b"\x28\xb5\x2f\xfd": ZstdFile,
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
_DAMAGED = OSError, EOFError, zlib.error, ZstdError, lzma.LZMAError
_NOT_ENTERED = (".git", ".dvc", ".venv")
_LINES_SUFFIXES = (".jsonl", ".ndjson")
_CHUNK_BYTES = 2**20
_NOT_UTF8 = "it is not UTF-8 text. Save it as UTF-8"
_ESCAPE = re.compile(r"\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)", re.IGNORECASE)
_AFTER_DOCUMENT = re.compile(rb"(?<=\n[\]}])")  # only an indented document's last bracket starts its line
_SAMPLE = re.compile(r"samples/.*_epoch_\d+\.json", re.DOTALL)
_CHUNKED_SAMPLE = re.compile(r"samples/.*_epoch_\d+/sample\.json", re.DOTALL)
_LISTS_OF_EPISODES = ("simulations", "samples")


class Found(NamedTuple):
    """A record, or why there is none at that place. `bytes_read` is how much of the file is known to exist."""

    place: str
    record: Any = None
    problem: str | None = None
    bytes_read: int = 0


def plain_name(file: Path) -> Path:
    """`a.jsonl` for `a.jsonl.1`, `a.jsonl-20260131` and `a.jsonl.2.gz`."""
    for end in re.finditer("|".join(map(re.escape, sorted(SUFFIXES, reverse=True))), file.name, re.IGNORECASE):
        if _ROTATED_OR_PACKED.fullmatch(file.name, end.end()):
            return Path(file.name[: end.end()])
    return Path(file.name)


def may_be_log(file: Path) -> bool:
    return plain_name(file).suffix.lower() in SUFFIXES


def is_rotated(file: Path) -> bool:
    """Whether another file of its log lies beside it, such as `a.jsonl.1` beside `a.jsonl`."""
    name = plain_name(file)
    return any(plain_name(each) == name for each in file.parent.iterdir() if each != file)


def walk(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    """Every file under it, and the folders of tools that are not entered. Links are followed, but not in a circle."""
    seen = set()
    for place, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        real = Path(place).resolve()
        # A link to a folder above would bring in all that lies beside this one.
        if real in seen or real in folder.resolve().parents:
            folders.clear()
            if real not in seen:
                yield Path(place)
            continue
        seen.add(real)
        yield from (Path(place, name) for name in (*files, *(name for name in folders if name in _NOT_ENTERED)))
        folders[:] = sorted(name for name in folders if name not in _NOT_ENTERED)


def records_in(file: Path) -> Iterator[Found]:
    """One document, one to a line, or the samples of a zip. The file may be compressed."""
    if not file.is_file():
        raise EnvrigError("it is no ordinary file")
    _require_within(file.stat().st_size, MAX_FILE_BYTES)
    if is_packed := bool(_unpacker(file)):
        _require_unpacks_within(file, min(MAX_LINE_BYTES + MAX_PACKING * file.stat().st_size, MAX_FILE_BYTES))
    try:
        with _opened(file) as stream:
            start = stream.read(4)
        if start == b"PK\x03\x04":
            yield from _samples(file)
        elif b"\0" in start or start.startswith((b"\xff\xfe", b"\xfe\xff")):
            raise EnvrigError(_NOT_UTF8)
        elif plain_name(file).suffix.lower() in _LINES_SUFFIXES and not _is_indented(file):
            yield from _lines(file)
        else:
            yield from _document(file)
    except _DAMAGED as error:
        if not is_packed:
            raise
        yield Found(str(file), problem=f"the compressed file is damaged or cut off: {error}")


def _unpacker(file: Path) -> Callable[[Path], BufferedIOBase] | None:
    with file.open("rb") as stream:
        start = stream.read(5)
    return next((unpacker for magic, unpacker in _UNPACKERS.items() if start.startswith(magic)), None)


def _opened(file: Path) -> BufferedIOBase:
    return unpacker(file) if (unpacker := _unpacker(file)) else file.open("rb")


def _require_unpacks_within(file: Path, limit: int) -> None:
    """Before any of it is parsed, which takes a hundred times as long."""
    with suppress(*_DAMAGED), _opened(file) as stream:
        while stream.read(_CHUNK_BYTES):
            if stream.tell() > limit:
                raise EnvrigError(f"unpacked, it is larger than {limit:,} bytes. Unpack it, or split it")


def _require_within(size: int, limit: int, how: str = "it is") -> None:
    if size > limit:
        raise EnvrigError(f"{how} larger than {limit:,} bytes. Split it")


def _lines(file: Path) -> Iterator[Found]:
    size = file.stat().st_size
    with _opened(file) as stream:
        for number, line in enumerate(iter(partial(stream.readline, MAX_LINE_BYTES + 1), b""), 1):
            place = f"{file}, line {number}"
            if len(line) > MAX_LINE_BYTES:
                yield Found(place, problem=f"it is longer than {MAX_LINE_BYTES:,} bytes")
                while line and not line.endswith(b"\n"):
                    line = stream.readline(_CHUNK_BYTES)
            elif line.removeprefix(codecs.BOM_UTF8).strip():
                yield _parsed(place, line)._replace(bytes_read=max(size, stream.tell()))


def _document(file: Path) -> Iterator[Found]:
    _require_within(file.stat().st_size, MAX_DOCUMENT_BYTES, "as one JSON document it is")
    with _opened(file) as stream:
        data = b"".join(islice(iter(partial(stream.read, _CHUNK_BYTES), b""), MAX_DOCUMENT_BYTES // _CHUNK_BYTES + 1))
    _require_within(len(data), MAX_DOCUMENT_BYTES, "unpacked, as one JSON document it is")
    found = _parsed(str(file), data)
    problem = found.problem or ""
    if "trailing characters" in problem and not _is_indented(file):
        yield from _lines(file)
    elif "trailing characters" in problem:
        documents = filter(bytes.strip, _AFTER_DOCUMENT.split(data))
        yield from (_parsed(f"{file}, document {number}", each) for number, each in enumerate(documents, 1))
    else:
        yield found
        if "EOF while parsing" in problem and (whole := _whole_episodes(_decoded(data))):
            yield Found(str(file), whole)


def _is_indented(file: Path) -> bool:
    with _opened(file) as stream:
        return bool(re.match(rb"\s*[\[{]\s*\n", stream.read1(1000).removeprefix(codecs.BOM_UTF8)))


def _whole_episodes(cut: str) -> Any:
    """What is safe to keep of a document whose end is missing."""
    cut = cut.rstrip(", \t\r\n")
    with suppress(ValueError):
        return from_json(cut + "}")
    with suppress(ValueError):
        partial_record = from_json(cut, allow_partial=True)
        listed, closing = partial_record, "]"
        if isinstance(partial_record, dict):
            name = next((name for name in _LISTS_OF_EPISODES if name in partial_record), None)
            if name != next(reversed(partial_record), None):
                return partial_record if name else None
            listed, closing = partial_record.get(name), "]}"
        if isinstance(listed, list) and listed and not (isinstance(listed[0], dict) and "role" in listed[0]):
            with suppress(ValueError):
                return from_json(cut + closing)
            del listed[-1]
            return partial_record
    return None


def _samples(file: Path) -> Iterator[Found]:
    """Each sample of Inspect's zip, as a log that holds only it."""
    try:
        with zipfile.ZipFile(file) as archive:
            _require_within(sum(each.file_size for each in archive.infolist()), MAX_UNPACKED_BYTES, "unpacked, it is")
            names = set(archive.namelist())
            if not names & {"header.json", "_journal/start.json"}:
                raise EnvrigError("it is a zip, but no log of Inspect. Unpack it")
            for name in sorted(names):
                place = f"{file}, {name}"
                if _CHUNKED_SAMPLE.fullmatch(name):
                    yield Found(
                        place, problem="it is in Inspect's chunked layout. Import the log that it was made from"
                    )
                if not _SAMPLE.fullmatch(name):
                    continue
                if archive.getinfo(name).file_size > MAX_LINE_BYTES:
                    yield Found(place, problem=f"unpacked, it is larger than {MAX_LINE_BYTES:,} bytes")
                    continue
                with archive.open(name) as member:  # read in bounded size, as the stated one may be false
                    found = _parsed(place, member.read(MAX_LINE_BYTES))
                yield found if found.problem else Found(place, {"eval": {}, "samples": [found.record]})
    except (zipfile.BadZipFile, ZstdError, zlib.error, EOFError, RuntimeError) as error:
        raise EnvrigError(f"the zip is damaged or cut off: {error}") from error


def _decoded(data: bytes) -> str:
    """Half a character at the very end is a cut, and no sign of another encoding."""
    return codecs.getincrementaldecoder("utf-8-sig")().decode(data)


def _parsed(place: str, data: bytes) -> Found:
    try:
        text = _decoded(data)
        try:
            return Found(place, from_json(text, cache_strings="keys"))
        except ValueError:
            # Cutting an output short can leave half of a character's pair of escapes.
            return Found(place, from_json(_ESCAPE.sub(lambda each: "\ufffd" if each[1] else each[0], text)))
    except UnicodeDecodeError:
        return Found(place, problem=_NOT_UTF8)
    except ValueError as error:
        too_deep = "recursion limit" in str(error)
        return Found(
            place, problem=f"it is nested more than {MAX_NESTING} deep" if too_deep else f"not valid JSON: {error}"
        )
