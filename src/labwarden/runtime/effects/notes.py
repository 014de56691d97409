"""What an agent puts on record of its own work: reasons, citations, labels, checkpoints and further rules."""

from __future__ import annotations

from collections.abc import Coroutine, Iterable, Mapping

from labwarden.errors import Refused
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import OutcomeFields, ReasonNote, ResultRecord
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.trust.contract_file import read_narrowing
from labwarden.values.canonical import tagged
from labwarden.values.encoding import encode, encode_loosely
from labwarden.values.files import Source


def _retrieved(journal: Journal, uri: str) -> list[ResultRecord]:
    return [
        entry
        for entry in journal.results.values()
        if entry["status"] == "ok" and any(source["uri"] == uri for source in entry.get("sources", ()))
    ]


def reason(
    summary: str, *, retrieved: Iterable[object] = (), scores: Mapping[str, float] | None = None, **more: object
) -> None:
    """Record why the agent does what it does next: a summary of the decision, not a chain of thought."""
    scope = current_scope("lw.reason")
    named = [item.uri if isinstance(item, Source) else item for item in retrieved]
    note: ReasonNote = {
        "kind": "note",
        "type": "reason",
        "summary": str(summary),
        "retrieved": encode_loosely(named),
        "scores": encode_loosely(dict(scores or {})),
    }
    scope.reason = scope.note({**note, "result": encode_loosely(more)} if more else note)


def cite(source: Source | str, quote: str | None = None) -> Coroutine[object, None, Source]:
    """Gives the source if this run really retrieved it, with this quote in it. Otherwise raises `Refused`."""
    uri = source.uri if isinstance(source, Source) else source

    async def perform(call: Call) -> OutcomeFields:
        journal, wanted = call.session.journal, " ".join((quote or "").split())
        entries = _retrieved(journal, uri)
        for entry in reversed(entries):
            for found in tagged(journal.unpack(entry["result"]), "source"):
                is_same = found["uri"] == uri and (isinstance(source, str) or found["text"] == source.text)
                if is_same and wanted in " ".join(found["text"].split()):
                    return {**call.session.success(found), "retrieved_by": entry["path"]}
        problem = "does not hold that text" if entries else "was not retrieved in this run"
        raise Refused("citation", f"The citation is refused: {uri} {problem}. Cite only what a tool returned.")

    return Call(current_scope("lw.cite"), "citation", "cite", {"uri": uri, "quote": quote}, perform).wait()


def label(text: object) -> None:
    """Name this call of the agent for people, as in `lw.label("Ni3Al")`."""
    scope = current_scope("lw.label")
    scope.label = scope.session.redact(str(text))
    scope.note({"kind": "note", "type": "label", "text": scope.label})


def checkpoint(name: str) -> None:
    """Name this point of the run, for `labwarden undo RUN --to NAME`."""
    current_scope("lw.checkpoint").note({"kind": "note", "type": "checkpoint", "text": str(name)})


def narrow(rules: Mapping[str, object]) -> None:
    """Hold the rest of the run to further rules: `budget`, `max_effect`, and bounds under `tools`."""
    scope = current_scope("lw.narrow")
    narrowing = read_narrowing(rules)
    scope.note(
        {"kind": "note", "type": "narrow", "result": encode(narrowing.model_dump(mode="json", exclude_defaults=True))}
    )
    scope.session.permissions.narrow(narrowing)
