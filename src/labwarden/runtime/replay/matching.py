"""Whether a tool call still asks what its record holds, though the digests of their inputs differ."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labwarden.errors import Unencodable
from labwarden.ledger.kinds.parts import error_of
from labwarden.ledger.kinds.run import CallRecord
from labwarden.values.canonical import digest, tagged
from labwarden.values.conversions import as_recorded
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode, encode_loosely
from labwarden.values.files import on_record

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall


def asked_in(recorded: CallRecord) -> str:
    """The digest of what the agent asked for, before any edit."""
    return str(recorded.get("asked") or recorded["inputs_hash"])


def asks_the_same(call: ToolCall, recorded: CallRecord) -> bool:
    return _named_same_files(call, recorded) or _read_units_otherwise(call, recorded) or _adapted(call, recorded)


def _named_same_files(call: ToolCall, recorded: CallRecord) -> bool:
    """An agent that passes a path asks the same as before, whatever has since become of the file."""
    files = map(decode, recorded.get("passed") or tagged(call.session.journal.unpack(recorded["args"]), "file"))
    reset = on_record.set({file.path: file for file in files})
    try:
        args = call.session.redact(encode(call.tool.read_arguments(call.typed)))
    except (ValueError, Unencodable):
        return False
    finally:
        on_record.reset(reset)
    if digest(args) != asked_in(recorded):
        return False
    call.set_args(args)  # if the call has yet to start, it is asked about again or refused
    call.asked, call.invalid = call.inputs_hash, None
    return True


def _read_units_otherwise(call: ToolCall, recorded: CallRecord) -> bool:
    """The record may be from when a unit was not known, or was converted on a guess that is now refused."""
    reset = as_recorded.set(True)
    try:
        was_refused = error_of(recorded).get("code") == "arguments"
        args = encode_loosely(dict(call.typed)) if was_refused else encode(call.tool.read_arguments(call.typed))
    except (ValueError, Unencodable):
        return False
    finally:
        as_recorded.reset(reset)
    return digest(call.session.redact(args)) == asked_in(recorded)


def _adapted(call: ToolCall, recorded: CallRecord) -> bool:
    """The tool may have gained an argument with a default, or have an adapter for that version."""
    if "asked" in recorded:
        return False
    try:
        earlier = decode(call.session.journal.unpack(recorded["args"]), may_import=True)
        if adapter := call.tool.adapters.get(recorded.get("version", "")):
            earlier = adapter(**earlier)
        return digest(encode(call.tool.read_arguments(earlier))) == call.asked
    except (ValueError, TypeError, KeyError, Unencodable):
        return False
