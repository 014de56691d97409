"""A run as one OpenTelemetry trace, under the GenAI conventions."""

from __future__ import annotations

import base64
import hashlib
import json
from collections import defaultdict
from typing import Any

from labwarden import __version__
from labwarden.errors import needs_extra
from labwarden.ledger.records import Fields
from labwarden.provenance.account import Account, as_bytes, as_json

_INTERNAL, _CLIENT = 1, 3
_OK, _ERROR = 1, 2
_OURS = ("path", "label", "effect", "status", "reused", "rehearsed", "edited", "inputs_hash", "outputs_digest")
# pydantic-ai's names for providers that the conventions call something else.
_PROVIDERS = {"bedrock": "aws.bedrock", "azure": "azure.ai.openai", "mistral": "mistral_ai", "xai": "x_ai"}
_PROVIDERS |= {"google-gla": "gcp.gemini", "google": "gcp.gemini", "google-vertex": "gcp.vertex_ai"}


def _identifier(size: int, *parts: str) -> str:
    return hashlib.sha256(as_bytes("/".join(parts))).hexdigest()[: 2 * size]


def _nanoseconds(seconds: float) -> str:
    return str(round(seconds * 1e6) * 1000)


def _any_value(value: Any) -> Fields:
    if isinstance(value, bool):
        return {"boolValue": value}
    if isinstance(value, int):
        return {"intValue": str(value)}
    if isinstance(value, float):
        return {"doubleValue": value}
    return {"stringValue": as_bytes(value if isinstance(value, str) else as_json(value)).decode()}


def _attributes(values: Fields) -> list[Fields]:
    return [{"key": key, "value": _any_value(value)} for key, value in values.items() if value is not None]


def _message(role: str, said: Any) -> Fields:
    if role == "tool":
        return {"role": role, "parts": [{"type": "tool_call_response", "response": said}]}
    calls = said.get("tool_calls") if isinstance(said, dict) else None
    text = said.get("text", "") if calls else said if isinstance(said, str) else as_json(said)
    parts = [{"type": "text", "content": text}] if text else []
    parts += [{"type": "tool_call", "name": call["name"], "arguments": call.get("args")} for call in calls or ()]
    return {"role": role, "parts": parts}


def _about_model(call: Fields) -> Fields:
    provider, _, model = (call["args"].get("model") or call["version"] or "").partition(":")
    asked, usage, reply = call["args"].get("messages", ()), call["usage"] or {}, _message("assistant", call["result"])
    reason = "tool_call" if any(part["type"] == "tool_call" for part in reply["parts"]) else "stop"
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDERS.get(provider, provider) if model else "unknown",
        "gen_ai.request.model": model or provider,
        "gen_ai.usage.input_tokens": usage.get("input"),
        "gen_ai.usage.output_tokens": usage.get("output"),
        "gen_ai.input.messages": [
            _message(message.get("role", "user"), message.get("content", "")) for message in asked
        ],
        "gen_ai.output.messages": [{**reply, "finish_reason": reason}] if call["status"] == "ok" else None,
    }


class _Trace:
    def __init__(self, account: Account) -> None:
        self._account = account
        self._id = _identifier(16, account.lab, account.run["id"])
        self.spans: list[Fields] = []
        self._events = defaultdict[str, list[Fields]](list)
        for request in account.requests:
            for decision in request["decisions"] if request["run"] == account.run["id"] else ():
                about = {f"labwarden.{key}": decision[key] for key in ("by", "verdict", "reason", "edit", "record")}
                event = {"name": "labwarden.decision", "timeUnixNano": _nanoseconds(decision["at"])}
                self._events[request["path"]].append({**event, "attributes": _attributes(about)})

    def _add(self, path: str, subject: str, span: tuple[float, float], about: Fields, error: Fields | None) -> None:
        run, operation, scope = self._account.run, about["gen_ai.operation.name"], path.rpartition("/")[0]
        # What a fork reused happened before the fork began.
        start, end = (max(moment, run["started"]) for moment in span)
        about = {**about, "gen_ai.conversation.id": run["id"], "error.type": error and error["kind"]}
        status: Fields = {"code": _ERROR, "message": as_bytes(error["message"]).decode()} if error else {}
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
        for (path, kind), note in journal.notes.items():
            if kind == "agent":
                end = journal.notes.get((path, "return"), {"at": last})
                span, error = (note["at"], max(end["at"], latest[path])), self._account.redact(end.get("error"))
                about = {"gen_ai.agent.name": note["agent"], "labwarden.path": path, "labwarden.role": note["role"]}
                self._add(path, note["agent"], span, invoked | about, error)

    def add_call(self, call: Fields) -> None:
        if call["kind"] == "model":
            about = _about_model(call)
        else:
            about = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": call["tool"]}
            about |= {"gen_ai.tool.call.id": call["path"], "gen_ai.tool.call.arguments": as_json(call["args"])}
            about["gen_ai.tool.call.result"] = as_json(call["result"]) if call["outputs_digest"] else None
        about |= {"gen_ai.agent.name": call["agent"]} | {f"labwarden.{key}": call[key] for key in _OURS}
        about |= {f"labwarden.cost.{unit}": float(amount) for unit, amount in call["cost"].items()}
        error = {"kind": call["error_kind"], "message": call["error"]} if call["error"] else None
        subject = about.get("gen_ai.request.model") or call["tool"]
        self._add(call["path"], subject, (call["started"], call["ended"] or call["started"]), about, error)


def _export(account: Account) -> Fields:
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
