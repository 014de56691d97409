"""A run as one OpenTelemetry trace, under the GenAI conventions."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import defaultdict
from typing import Any

from labwarden import __version__
from labwarden.errors import needs_extra
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import AgentNote, ReturnNote
from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.runtime.models.recorded import latest_turn
from labwarden.values.canonical import Row

_INTERNAL, _CLIENT = 1, 3
_OK, _ERROR = 1, 2
_OURS: tuple[str, ...] = ("path", "label", "effect", "status", "outcome", "reused", "rehearsed", "edited", "undone_by")
_OURS += ("inputs_hash", "outputs_digest")
# pydantic-ai's names for providers that the conventions call something else.
_PROVIDERS = {"bedrock": "aws.bedrock", "azure": "azure.ai.openai", "mistral": "mistral_ai", "xai": "x_ai"}
_PROVIDERS |= {"google-gla": "gcp.gemini", "google": "gcp.gemini", "google-vertex": "gcp.vertex_ai"}
_PROVIDERS |= {"google_genai": "gcp.gemini", "openai-chat": "openai", "openai-responses": "openai"}
_SETTINGS = ("temperature", "max_tokens", "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty")


def _identifier(size: int, *parts: str) -> str:
    return hashlib.sha256(as_bytes("/".join(parts))).hexdigest()[: 2 * size]


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _any_value(value: object) -> Row:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    if isinstance(value, tuple):
        return {"arrayValue": {"values": [_any_value(item) for item in value]}}
    return {"stringValue": as_bytes(value if isinstance(value, str) else as_json(value)).decode()}


def _attributes(values: Row) -> list[Row]:
    return [{"key": key, "value": _any_value(value)} for key, value in values.items() if value is not None]


def _text(said: object) -> list[Row]:
    items = said if isinstance(said, list) else [said]
    return [{"type": "text", "content": item if isinstance(item, str) else as_json(item)} for item in items if item]


def _message(message: Row) -> Row:
    role, said = message["role"], message.get("content")
    parts = [{"type": "tool_call_response", "response": said}] if role == "tool" else _text(said)
    for file in message.get("files", ()):
        kind = file["media_type"]
        parts.append({"type": "blob", "modality": kind.partition("/")[0], "mime_type": kind, "content": file["data"]})
    for call in message.get("tool_calls", ()):
        parts.append({"type": "tool_call", "name": call["name"], "arguments": call.get("args")})
    return {"role": role, "parts": parts}


def _about_model(entry: Mixed, request: Row, said: Any) -> Row:
    """`said` is the reply, or as much as there was of it."""
    name, provider = request.get("model") or entry.get("version") or "", entry.get("provider")
    prefix, _, rest = name.partition(":")
    if rest and (not provider or provider in prefix):  # a name on one's own server may hold a colon
        provider, name = provider or prefix, rest
    is_parts = isinstance(said, dict) and (said.get("tool_calls") or said.get("files"))
    reply = _message(
        {"role": "assistant", **({**said, "content": said.get("text")} if is_parts else {"content": said})}
    )
    finish = entry.get("cut_off") or ("tool_call" if is_parts and said.get("tool_calls") else "stop")
    has_reply = entry.get("status") == "ok" or "cut_off" in entry
    # The last reply is in its own span. It is repeated only where tools' results answer it.
    asked = [one for one in request["messages"] if one["role"] != "assistant" or "tool_calls" in one]
    tools = [{"type": "function", **tool} for tool in request.get("tools", ())]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if provider else "unknown",
        "gen_ai.request.model": name,
        **{f"gen_ai.request.{key}": request.get("settings", {}).get(key) for key in _SETTINGS},
        **{f"gen_ai.usage.{side}_tokens": count for side, count in entry.get("usage", {}).items()},
        "gen_ai.system_instructions": _text(request.get("instructions")) or None,
        "gen_ai.tool.definitions": tools or None,
        "gen_ai.output.type": "json" if request.get("output") else None,
        "gen_ai.input.messages": [_message(message) for message in asked],
        "gen_ai.output.messages": [{**reply, "finish_reason": finish}] if has_reply else None,
        "gen_ai.response.finish_reasons": (finish,) if has_reply else None,
    }


class _Trace:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._id = _identifier(16, account.lab, account.run["id"])
        self.spans: list[Row] = []
        self._events = defaultdict[str, list[Row]](list)
        for request in account.requests:
            for decision in request["decisions"] if request["run"] == account.run["id"] else ():
                about = {f"labwarden.{key}": decision[key] for key in ("by", "verdict", "reason", "edit", "record")}
                event = {"name": "labwarden.decision", "timeUnixNano": _nanoseconds(decision["at"])}
                self._events[request["path"]].append({**event, "attributes": _attributes(about)})

    def _add(self, path: str, subject: str, span: tuple[float, float], about: Row, error: Mixed | None) -> None:
        run, operation, scope = self._account.run, about["gen_ai.operation.name"], path.rpartition("/")[0]
        # What a fork reused happened before the fork began.
        start, end = (max(moment, run["started"]) for moment in span)
        about = {**about, "gen_ai.conversation.id": run["id"], "error.type": error and error["kind"]}
        status: Row = {"code": _ERROR, "message": as_bytes(error["message"]).decode()} if error else {}
        self.spans.append(
            {
                "traceId": self._id,
                "spanId": _identifier(8, self._id, path),
                **({"parentSpanId": _identifier(8, self._id, scope)} if scope else {}),
                "name": f"{operation} {subject}",
                "kind": _CLIENT if operation == "chat" else _INTERNAL,
                "startTimeUnixNano": _nanoseconds(start),
                "endTimeUnixNano": _nanoseconds(end),
                "attributes": _attributes(about),
                "events": self._events.get(path, []),
                "status": status or ({"code": _OK} if not scope and run["status"] == "completed" else {}),
            }
        )

    def add_agents(self) -> None:
        journal, run = self._account.journal, self._account.run
        assert journal.head is not None
        last, invoked = journal.head.data["at"], {"gen_ai.operation.name": "invoke_agent"}
        about = {
            "gen_ai.agent.name": run["agent"],
            "labwarden.status": run["status"],
            "labwarden.parent": run["parent"],
        }
        error = self._account.redact(journal.status.get("error"))
        self._add(run["agent"], run["agent"], (run["started"], last), invoked | about, error)
        latest = defaultdict[str, float](float)  # in a fork, a reused agent may hold calls that ran again
        for call in self._account.calls:
            scope = call["path"]
            while scope := scope.rpartition("/")[0]:
                latest[scope] = max(latest[scope], call["ended"] or last)
        for note in journal.notes_of(AgentNote):
            end = journal.note(path := note["path"], ReturnNote)
            span = note["at"], max(end["at"] if end else last, latest[path])
            about = {"gen_ai.agent.name": note["agent"], "labwarden.path": path, "labwarden.role": note["role"]}
            self._add(path, note["agent"], span, invoked | about, self._account.redact(end and end.get("error")))

    def add_call(self, call: Row) -> None:
        if call["kind"] == "model":
            journal = self._account.journal
            entry = journal.recorded(call["path"])
            assert entry is not None
            said = journal.plain(entry.get("partial", entry.get("result")))
            about = _about_model(entry, *self._account.redact([latest_turn(journal, entry), said]))
        else:
            about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["tool"]}
            about |= {"gen_ai.tool.call.id": call["path"], "gen_ai.tool.call.arguments": as_json(call["args"])}
            about["gen_ai.tool.call.result"] = as_json(call["result"]) if call["outputs_digest"] else None
        about |= {"gen_ai.agent.name": call["agent"]} | {f"labwarden.{key}": call[key] for key in _OURS}
        about["labwarden.marks"] = tuple(call["marks"]) or None
        about |= {f"labwarden.cost.{unit}": float(amount) for unit, amount in call["cost"].items()}
        error = {"kind": call["error_kind"], "message": call["error"]} if call["error"] else None
        subject = about.get("gen_ai.request.model") or call["tool"]
        self._add(call["path"], subject, (call["started"], call["ended"] or call["started"]), about, error)


def _export(account: Account) -> Row:
    trace = _Trace(account)
    trace.add_agents()
    for call in account.calls:
        trace.add_call(call)
    resource = {"service.name": account.run["agent"], "labwarden.campaign": account.run["campaign"]}
    scope = {"scope": {"name": "labwarden", "version": __version__}, "spans": trace.spans}
    return {"resourceSpans": [{"resource": {"attributes": _attributes(resource)}, "scopeSpans": [scope]}]}


def write_otlp(account: Account) -> bytes:
    """One line, as a collector's file receiver reads it and its HTTP receiver takes it."""
    return (json.dumps(_export(account)) + "\n").encode()


def write_otlp_protobuf(account: Account) -> bytes:
    try:
        from google.protobuf.json_format import ParseDict
        from opentelemetry.proto.trace.v1.trace_pb2 import TracesData
    except ImportError:
        raise needs_extra("Unlike a .json file, OTLP protobuf", "opentelemetry-proto", "otlp") from None
    export = _export(account)
    for span in export["resourceSpans"][0]["scopeSpans"][0]["spans"]:
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:  # OTLP JSON has hex where protobuf has base64
            span[key] = base64.b64encode(bytes.fromhex(span[key])).decode()
    return bytes(ParseDict(export, TracesData()).SerializeToString())
