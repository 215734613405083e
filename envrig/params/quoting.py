"""Keep YAML from changing a text: it reads 1.10 as 1.1, and ends a value at a #."""

import re
from collections.abc import Iterator
from typing import Any

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from envrig.params.annotations import is_text, item_type, key_type, value_type
from envrig.utils.errors import EnvrigError

_IN_CURLY_QUOTES = re.compile(
    "[\u2018\u201a][^\u2018]*[\u2018\u2019]|[\u201c\u201d\u201e][^\u201c\u201d]*[\u201c\u201d]"
)
_TEXT, _NULL = "tag:yaml.org,2002:str", "tag:yaml.org,2002:null"
_PROSE = ("designer.weakness",)


def with_texts_quoted(text: str, root: Node | None, kind: Any, source: str) -> str:
    """The YAML `text`, which parsed to `root`, with quotes where its type `kind` has a text that reads as none."""
    misread: dict[int, str] = {}
    for node, its_kind, key in _plain_values(root, kind, (), set()):
        place = f"{source}, line {node.start_mark.line + 1}: {key or 'the value'}"
        refuse_curly_quotes(node.value, place)
        if is_text(its_kind) or node.tag == _TEXT:
            _refuse_cut(node.value, text[node.end_mark.index :], key, place)
        left_out = node.tag == _NULL and not (node.value and key.endswith("]"))
        if is_text(its_kind) and node.tag != _TEXT and not left_out:
            misread[node.end_mark.index] = node.value
    for end, value in sorted(misread.items(), reverse=True):
        text = f'{text[: end - len(value)]}"{value}"{text[end:]}'
    return text


def refuse_curly_quotes(value: str, place: str) -> None:
    if _IN_CURLY_QUOTES.fullmatch(value):
        raise EnvrigError(f'{place} is in curly quotes, which would be part of it. Type plain ones: "like this".')


def _refuse_cut(value: str, rest: str, key: str, place: str) -> None:
    """`model: small #cheap` has a comment. But among words, or before a number, a # may well be meant."""
    if re.match(r" #[^\s#]" if " " in value or key in _PROSE else r" #\d", rest if value else rest[1:]):
        raise EnvrigError(
            f"{place} would end at the #, where YAML starts a comment. "
            "Put the whole text in quotes, or put a blank after the # if it is a comment."
        )


def _plain_values(
    node: Node | None, kind: Any, path: tuple[str, ...], seen: set[tuple[int, str]]
) -> Iterator[tuple[ScalarNode, Any, str]]:
    """Each value without quotes, with its type and its key."""
    if (visit := (id(node), repr(kind))) in seen:  # aliases can make a circle
        return
    seen.add(visit)
    if isinstance(node, ScalarNode) and not node.style:
        yield node, kind, ".".join(path).replace(".[", "[")
    elif isinstance(node, SequenceNode):
        for at, item in enumerate(node.value):
            yield from _plain_values(item, item_type(kind), (*path, f"[{at}]"), seen)
    elif isinstance(node, MappingNode):
        bridge = next((value.value for key, value in node.value if key.value == "bridge"), None)
        for key, value in node.value:
            if key.value == "<<":
                yield from _plain_values(value, kind, path, seen)
            elif isinstance(key, ScalarNode):
                if value.tag == _NULL and not value.value:  # the parser places an empty value at whatever follows
                    value.start_mark = value.end_mark = key.end_mark
                yield from _plain_values(key, key_type(kind), path, seen)
                yield from _plain_values(value, value_type(kind, key.value, bridge), (*path, key.value), seen)
