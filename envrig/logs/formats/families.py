"""The families of logs, each known by its content."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from envrig.logs.formats import (
    atif,
    exported,
    inspect_ai,
    mini_swe_agent,
    openai_chat,
    openai_responses,
    otel_genai,
    swe_agent,
    tau_bench,
)
from envrig.logs.formats.spans import Span, holds_spans, spans_in
from envrig.logs.formats.transcript import Transcript

Record = dict[str, Any]


class Family(NamedTuple):
    """`split` gives one record for each episode, so that a bad one costs no other."""

    name: str
    recognises: Callable[[Record], bool]
    read: Callable[[Record, Path], Transcript | exported.Exported | None]
    split: Callable[[Record], Iterable[Record]] = lambda record: [record]


# The first that recognises a record reads it.
FAMILIES = (
    Family("atif", exported.recognises, exported.read),
    Family("atif", atif.recognises, atif.read),
    Family("inspect", inspect_ai.recognises, inspect_ai.read, inspect_ai.split),
    Family("otel-genai", otel_genai.recognises, otel_genai.read),
    Family("tau-bench", tau_bench.recognises, tau_bench.read, tau_bench.split),
    Family("mini-swe-agent", mini_swe_agent.recognises, mini_swe_agent.read),
    Family("swe-agent", swe_agent.recognises, swe_agent.read),
    Family("openai-responses", openai_responses.recognises, openai_responses.read),
    Family("openai-chat", openai_chat.recognises, openai_chat.read),
)


def family_of(record: Record) -> Family | None:
    return next((family for family in FAMILIES if family.recognises(record)), None)


class Pieces:
    """The spans and loose messages of one file, which make episodes only together."""

    def __init__(self) -> None:
        self._messages: list[Record] = []
        self._traces: dict[str, list[Span]] = defaultdict(list)

    def take(self, record: Any) -> bool:
        if isinstance(record, dict) and "role" in record and not family_of(record):
            self._messages.append(record)
        elif holds_spans(record):
            for span in spans_in(record):
                self._traces[span.trace_id].append(span)
        else:
            return False
        return True

    def records(self, file: Path) -> Iterator[tuple[str, Record]]:
        if self._messages:
            yield str(file), {"messages": self._messages}
        for trace_id, spans in self._traces.items():
            yield f"{file}, trace {trace_id:.40}", {"trace": tuple(spans)}
