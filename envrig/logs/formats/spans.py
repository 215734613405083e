"""OpenTelemetry spans, out of the envelopes of OTLP, Jaeger and the SDKs."""

from typing import Any

from pydantic import field_validator, model_validator

from envrig.logs.formats.base import Part, Record, at


class Span(Part):
    trace_id: str = at("traceId", "traceID", "context.trace_id", "trace_id")
    id: str = at("spanId", "spanID", "context.span_id", "span_id")
    parent_id: str | None = at(
        "parentSpanId", "references.0.spanID", "parent.span_id", "parent_id", "parent_span_id", default=None
    )
    start: int | float | str = at("startTimeUnixNano", "startTime", "start_time", union_mode="left_to_right")
    end: int | float | str | None = at("endTimeUnixNano", "end_time", default=None, union_mode="left_to_right")
    attributes: dict[str, Any] = at("attributes", "tags", default={})
    status: str | None = at("status.code", "status.status_code", "status_code", default=None)
    status_text: str | None = at("status.message", "status.description", "status_message", default=None)
    kind: Any = at("span_kind", default=None)  # Phoenix's place for OpenInference's kind

    @model_validator(mode="before")
    @classmethod
    def _nested(cls, span: Any) -> Any:
        """A row of Phoenix's data frame has a column for each attribute."""
        if not (isinstance(span, dict) and "context.span_id" in span):
            return span
        given = {key.removeprefix("attributes."): value for key, value in span.items() if key.startswith("attributes.")}
        return {
            "span_id": span["context.span_id"],
            "trace_id": span.get("context.trace_id"),
            "attributes": given,
        } | span

    @field_validator("attributes", mode="before")
    @classmethod
    def _flat(cls, attributes: Any) -> Any:
        return _plain({"kvlistValue": {"values": attributes}}) if isinstance(attributes, list) else attributes or {}

    def first(self, *names: str) -> Any:
        return next((self.attributes[name] for name in names if self.attributes.get(name) is not None), None)

    @property
    def error(self) -> str | None:
        status = str(self.status or self.first("otel.status_code")).upper()
        if status == "2" or status.endswith("ERROR") or self.first("error.type") or self.first("error") is True:
            return str(self.status_text or self.first("otel.status_description", "error.type") or "The call failed.")
        return None


class _Envelope(Part):
    inner: list[dict[str, Any]] = at(
        "resourceSpans", "batches", "scopeSpans", "instrumentationLibrarySpans", "spans", "data", default=[]
    )


def holds_spans(record: Any) -> bool:
    match record:
        case {"resourceSpans": list()} | {"batches": [{"resource": _}, *_]} | {"data": [{"spans": list()}, *_]}:
            return True
        case {"spans": [first, *_]} | {"data": [first, *_]}:
            return _is_span(first)
    return _is_span(record)


def spans_in(record: Record) -> list[Span]:
    if _is_span(record):
        return [Span.model_validate(record)]
    return [span for inner in _Envelope.model_validate(record).inner for span in spans_in(inner)]


def _is_span(record: Any) -> bool:
    match record:
        case {"spanId": _} | {"spanID": _} | {"context": {"span_id": _}} | {"span_id": _, "attributes": _}:
            return "messages" not in record
        case {"context.span_id": _}:
            return True
    return False


def _plain(value: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    match value:
        case {"kvlistValue": {"values": list(pairs)}}:
            return {str(pair.get("key")): _plain(pair.get("value")) for pair in pairs if isinstance(pair, dict)}
        case {"arrayValue": {"values": list(values)}}:
            return [_plain(each) for each in values]
        case {"intValue": str(digits)}:
            return int(digits)
        case {"stringValue": inner} | {"intValue": inner} | {"doubleValue": inner} | {"boolValue": inner}:
            return inner
    return value
