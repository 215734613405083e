"""The files that source code or a command names, and that another program or compiled code may therefore read."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

CODE_SUFFIXES = (".py", ".js", ".mjs", ".cjs", ".ts", ".sh", ".rb", ".go", ".php", ".pl")
_DATA_FILE = re.compile(r"\w[\w/-]*\.(txt|md|json|jsonl|ya?ml|toml|csv|jinja|j2)")
_PATH_LIKE = re.compile(r"[\w./-]*\w[./]\w[\w./-]*")
_MAX_SOURCE_BYTES = 1_000_000


def named_by(words: Iterable[str], folders: Sequence[Path]) -> set[Path]:
    """In these folders, or in those that the words name too. A data file that is absent from the first counts."""
    names = {word.rpartition("=")[2] for word in words if 0 < len(word) < 255 and word.isprintable()}
    absent = {folders[0] / name for name in names if _DATA_FILE.fullmatch(name)}
    folders = [*folders, *(each for folder in folders for name in names if (each := folder / name).is_dir())]
    files = {folder / f"{name}{end}" for folder in folders for name in names for end in ("", ".py")}
    return absent.union(filter(Path.is_file, files))


def words_in(source: Path) -> Iterator[str]:
    """What may name a file: in Python its texts and imports, and elsewhere whatever looks like a path."""
    if source.stat().st_size > _MAX_SOURCE_BYTES:
        return
    text = source.read_text(encoding="utf-8", errors="replace")
    if source.suffix != ".py":
        yield from _PATH_LIKE.findall(text)
        return
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield from [node.value] if re.search("[./]", node.value) or _is_folder(source, node.value) else []
            elif isinstance(node, ast.Import | ast.ImportFrom):
                modules = [each.name for each in node.names] if isinstance(node, ast.Import) else [node.module or ""]
                yield from (f"{module.replace('.', '/')}.py" for module in modules)


def _is_folder(source: Path, word: str) -> bool:
    return word.isidentifier() and len(word) < 255 and (Path(word).is_dir() or (source.parent / word).is_dir())
