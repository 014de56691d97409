"""Turns OTLP JSON, OTLP protobuf and flat span dumps into one kind of Span."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime

from labwarden.errors import needs_extra
from labwarden.traces.files import TraceFile, as_text
from labwarden.traces.wording import error_kind
from labwarden.values.canonical import Json, Row

_HEX = re.compile(r"(?:0x)?[0-9a-fA-F]+")


@dataclass(slots=True, eq=False)
class Span:
    trace: str
    id: str
    parent: str
    name: str
    start: int
    attributes: Row
    error: str | None
    linked_traces: list[str]
    children: list[Span] = field(default_factory=list)

    def first(self, *names: str) -> Json:
        return next((self.attributes[name] for name in names if self.attributes.get(name) is not None), None)


def is_export(record: Row) -> bool:
    return any(key in record for key in ("resourceSpans", "resource_spans", "batches"))


def is_span(record: Row) -> bool:
    return "name" in record and any(key in record for key in ("span_id", "spanId", "context", "context.span_id"))


def spans_in(record: Row) -> Iterator[Span]:
    if is_export(record):
        for resource in _pick(record, "resourceSpans", "resource_spans", "batches") or []:
            for scope in _pick(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans") or []:
                yield from map(_span, scope.get("spans") or [])
    else:
        yield from map(_span, record.get("spans", [record]))


def decode_protobuf(file: TraceFile) -> Row:
    try:
        from google.protobuf.json_format import MessageToDict
        from google.protobuf.message import DecodeError
        from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
    except ImportError:
        raise file.bad(str(needs_extra("OTLP protobuf", "opentelemetry-proto", "otlp"))) from None
    try:
        export: Row = MessageToDict(TracesData.FromString(_without_sizes(file)))
    except DecodeError:
        raise file.bad("is cut off, or is not OTLP protobuf. Export it again.") from None
    return {"resourceSpans": [], **export}


def looks_like_protobuf(data: bytes) -> bool:
    return _has_sizes(data) or (data.startswith(b"\n") and b"\x12" in data[:200] and data[1:2] != b"\0")


def _has_sizes(data: bytes) -> bool:
    """The Collector's file exporter puts a four-byte size before each batch."""
    return data[:1] < b"\x08" and data[4:5] == b"\n"


def _without_sizes(file: TraceFile) -> bytes:
    """Batches that follow each other read as one."""
    if not _has_sizes(data := file.raw):
        return data
    batches, end = bytearray(), 0
    while end < len(data):
        start, end = end + 4, end + 4 + int.from_bytes(data[end : end + 4], "big")
        if end > len(data):
            raise file.bad("is cut off. Copy it again once the Collector has stopped writing.")
        batches += data[start:end]
    return bytes(batches)


def _span(raw: Row) -> Span:
    attributes = _attributes(raw.get("attributes"))
    attributes.update({key[11:]: value for key, value in raw.items() if key.startswith("attributes.")})
    own_id = _pick(raw, "spanId", "span_id", "context.span_id") or raw["context"]["span_id"]
    return Span(
        trace=_trace_id(raw),
        id=_identifier(own_id),
        parent=_identifier(_pick(raw, "parentSpanId", "parent_span_id", "parent_id")),
        name=as_text(raw.get("name")),
        start=_nanoseconds(_pick(raw, "startTimeUnixNano", "start_time_unix_nano", "start_time")),
        attributes=attributes,
        error=_error(raw, attributes),
        linked_traces=[_trace_id(link) for link in raw.get("links") or []],
    )


def _error(raw: Row, attributes: Row) -> str | None:
    status = raw.get("status") or raw
    code = _pick(status, "code", "status_code") if isinstance(status, dict) else status
    if code != 2 and "ERROR" not in str(code).upper():
        return error_kind(attributes.get("error.type"))
    raised = (_attributes(event.get("attributes")).get("exception.type") for event in raw.get("events") or [])
    message = _pick(status, "message", "description", "status_message") if isinstance(status, dict) else None
    return error_kind(attributes.get("error.type") or next(filter(None, raised), None) or message or True)


def _pick(record: Row, *keys: str) -> Json:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def _trace_id(raw: Row) -> str:
    context = raw.get("context") or {}
    return _identifier(_pick(raw, "traceId", "trace_id", "context.trace_id") or context.get("trace_id"))


def _identifier(value: Json) -> str:
    """OTLP JSON writes ids in hex of either case, and protobuf's own JSON in base64, which always ends in `=` here."""
    text = as_text(value)
    if text.endswith("="):
        return base64.b64decode(text).hex()
    return text.removeprefix("0x").lower() if _HEX.fullmatch(text) else text


def _nanoseconds(time: Json) -> int:
    if isinstance(time, str) and not time.isdigit():
        return round(datetime.fromisoformat(time).timestamp() * 1e6) * 1000
    return int(time * 1e9) if isinstance(time, float) and time < 1e11 else int(time or 0)


def _attributes(raw: Json) -> Row:
    if isinstance(raw, list):
        return {pair["key"]: _any_value(pair.get("value")) for pair in raw}
    return dict(raw or {})


def _any_value(wrapped: Json) -> Json:
    if not isinstance(wrapped, dict):
        return wrapped
    for kind, value in wrapped.items():
        if kind.startswith("array"):
            return [_any_value(item) for item in value.get("values") or []]
        if kind.startswith("kvlist"):
            return _attributes(value.get("values"))
        return int(value) if kind.startswith("int") else float(value) if kind.startswith("double") else value
    return None
