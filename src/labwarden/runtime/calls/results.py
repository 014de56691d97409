"""What an attempt's outcome comes to: whether it passes its checks, what is recorded, and whether to try again."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence

from labwarden.errors import Unencodable
from labwarden.execute.outcome import Outcome
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import AttemptRecord, Consequences, OutcomeFields
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.replay.call import ToolCall
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.bounds import source_problem
from labwarden.trust.facts import earns_trust
from labwarden.values.canonical import LEAVES, Json, digest_and_size, tagged
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

_NEVER_RETRIED = ("Unencodable", "GivenUp", "Cancelled")


def describe(call: ToolCall, outcome: Outcome, recorder: Recorder) -> OutcomeFields:
    """The fields of the attempt's record. A value that fails its checks becomes the outcome's error."""
    if outcome.returned and not outcome.error:
        outcome.error = _check(call, outcome, recorder)
    status = "ok" if outcome.error is None else "cancelled" if outcome.kind == "Cancelled" else "failed"
    fields: OutcomeFields = {
        "status": status,
        **outcome.fields,
        "executed": True,
        "walltime_s": round(outcome.walltime, 6),
    }
    if outcome.error is not None:
        fields["error"] = recorder.redact(outcome.error)
    if outcome.not_done:
        fields["not_done"] = True
    if call.rehearsed:
        fields["rehearsed"] = True
    elif cost := call.estimate if outcome.cost is None else outcome.cost:
        fields["cost"] = cost
    return fields


def _check(call: ToolCall, outcome: Outcome, recorder: Recorder) -> ErrorFields | None:
    """Encode the value, then hold it to the tool's schema and check and to the contract's sources."""
    value = outcome.value
    problem: ErrorFields | None = None
    try:
        value = call.tool.signature.read_result(value)
    except Exception as error:
        problem = {"kind": "BadResult", "message": f"the result does not fit its annotation: {error}"}
    try:
        encoded = outcome.value = recorder.redact(encode(value))
    except Unencodable as error:
        return Outcome.unencodable(error).error
    outcome.fields["outputs_digest"], size = digest_and_size(encoded)
    sources = [] if type(encoded) in LEAVES else _note_files_and_sources(encoded, outcome.fields)
    if refused := source_problem(call.policy.rules, sources, bool(encoded)):
        outcome.value = None
        return {"kind": "SourceRefused", "message": refused}
    outcome.fields["result"] = recorder.pack(encoded, size)
    return problem or (call.tool.check and _run_check(call.tool.check, value))


def _run_check(check: Callable[[object], object], value: object) -> ErrorFields | None:
    try:
        verdict = check(value)
        if inspect.iscoroutine(verdict):
            verdict.close()
            raise TypeError("a check cannot be async")
        return None if verdict else {"kind": "CheckFailed", "message": "the result failed its check"}
    except Exception as error:
        said = str(error) if isinstance(error, AssertionError | ValueError) else repr(error)
        return {"kind": "CheckFailed", "message": f"the result failed its check: {said}".rstrip(": ")}


def _note_files_and_sources(encoded: Json, fields: OutcomeFields) -> list[tuple[str, str]]:
    """Gives the URI and digest of each source."""
    if next(tagged(encoded, "file"), None):
        fields["files"] = True
    if sources := [(source.uri, source.digest) for source in map(decode, tagged(encoded, "source"))]:
        fields["sources"] = [{"uri": uri, "digest": digest} for uri, digest in sources]
    return sources


def pause_before_retry(call: ToolCall, outcome: Outcome, earlier: Sequence[AttemptRecord]) -> float | None:
    """In seconds, or None if the call is not tried again."""
    if (kind := outcome.kind) is None or kind in _NEVER_RETRIED or call.abandoned:
        return None
    retry, failures = call.tool.retry, sum("retry_at" in attempt for attempt in earlier)
    if failures >= retry.times or (call.is_irreversible and not outcome.not_done):
        return None
    return retry.wait(failures, outcome.exception) if retry.covers(kind, outcome.exception) else None


def consequences(call: ToolCall, fields: OutcomeFields, journal: Journal) -> Consequences:
    """What a result means for later calls: for earned autonomy, and for reuse in a fork."""
    found: Consequences = {}
    earners = () if call.rehearsed else call.policy.earners
    if earners and (earned := earns_trust(fields, edited="edit" in call.extra)) is not None:
        found["streaks"] = [(actor.name, actor.version, earned) for actor, _ in earners]
    if call.extra.get("effect") == "read":
        resource, intents = call.extra.get("resource"), (begun.intent for begun in journal.begun.values())
        if during := sum(bool(i and i["effect"] in WORLD_CHANGING and i["resource"] == resource) for i in intents):
            found["during"] = during
    return found
