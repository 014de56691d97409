"""The Archivist answers what happened, when and why, from the ledger of every run in the lab."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

from labwarden.define.agents import agent
from labwarden.define.tools import Tool
from labwarden.errors import BadInput
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ReasonNote
from labwarden.ledger.records import timestamp
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.replay.call import Call
from labwarden.team import recording
from labwarden.team.consulting import Model, advise
from labwarden.team.preferences import preferences
from labwarden.team.ranking import rank_texts, words
from labwarden.team.space import Args
from labwarden.team.validation import Data
from labwarden.trust.lab_chain import LabChain
from labwarden.values.decoding import decode

_LONGEST = 400  # characters of one value in a fact's text


class Fact(Data):
    when: str
    what: str
    why: str | None = None
    run: str | None = None
    path: str | None = None
    tool: str | None = None
    args: Any = None
    result: Any = None


class Recollection(Data):
    answer: str
    facts: list[Fact]


def _text(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST else text[:_LONGEST] + "…"


def _facts_of(journal: Journal) -> Iterator[Fact]:
    labels, reasons = journal.labels(), {note["path"]: note["summary"] for note in journal.notes_of(ReasonNote)}
    for entry in journal.items:
        if entry.get("reused"):  # it is a fact of the run that did it
            continue
        about = {"when": timestamp(entry["at"]), "run": journal.run, "path": entry["path"]}
        label = labels.get(entry["path"].rpartition("/")[0])
        who = entry["agent"] + (f" [{label}]" if label else "")
        if entry["kind"] == "note" and entry["type"] == "reason":
            yield Fact(what=f"{who} decided: {entry['summary']}", **about)
        elif entry["kind"] == "result" and entry["type"] in ("tool", "question", "plan"):
            args, result = (journal.plain(entry.get(name)) for name in ("args", "result"))
            error = entry.get("error")
            end = f"{entry['status']}: {error['message']}" if error else f"gave {_text(result)}"
            what = f"{who} {'rehearsed' if entry.get('rehearsed') else 'called'} {entry['name']} {_text(args)}, {end}"
            why = [reasons.get(entry.get("why", ""))]
            if edit := entry.get("edit"):
                why.append(f"Edited to {_text(edit['changes'])}: {edit['reason'] or 'no reason given'}.")
            if people := entry.get("approved_by"):
                why.append(f"Approved by {', '.join(people)}.")
            data = {"tool": entry["name"], "args": args, "result": None if error else result}
            yield Fact(what=what, why=" ".join(filter(None, why)) or None, **data, **about)


async def earlier_results(tool: Tool[Any], wanted: Sequence[Args]) -> dict[int, Any]:
    """By position in `wanted`, the newest result that this version of the tool really gave in another run."""
    digests = [recording.fingerprint(tool.read_arguments(args)) for args in wanted]

    def read(call: Call) -> dict[int, Any]:
        found: dict[str, Any] = {}
        missing = set(digests)
        for journal in recording.other_journals(call.session.chain, call.session.journal.run):
            for entry in reversed(journal.results.values()):
                alike = (entry["name"], entry.get("version"), entry["status"]) == (tool.name, tool.version, "ok")
                is_real = not any(entry.get(mark) for mark in ("reused", "rehearsed", "edited"))
                if alike and is_real and entry["inputs_hash"] in missing:
                    missing.remove(entry["inputs_hash"])
                    found[entry["inputs_hash"]] = decode(journal.unpack(entry["result"]), may_import=True)
        return {number: found[digest] for number, digest in enumerate(digests) if digest in found}

    return await recording.look_up("earlier_results", {"tool": tool.name, "of": recording.fingerprint(digests)}, read)


def search_record(chain: LabChain, question: str, limit: int, without: str | None = None) -> list[Fact]:
    """Best match first, and the newer of two equal ones. `without` is a run to leave out."""
    if not words(question) or limit < 1:
        raise BadInput("Ask about something, such as a tool, a sample or an error, with a limit of 1 or more.")
    facts = []
    for entry in preferences(chain):
        last = entry.history[-1]
        what = f"{entry.kind} {entry.id} ({entry.state}, from {last['by']}): {entry.text}"
        facts.append(Fact(when=last["timestamp"], what=what, why=last["why"], tool=entry.tool))
    for journal in recording.other_journals(chain, without):
        facts += reversed(list(_facts_of(journal)))
    ranked = rank_texts(question, [f"{fact.run or ''} {fact.what} {fact.why or ''}" for fact in facts])
    return [facts[n] for n, _ in ranked[:limit]]


class _Cited(Data):
    answer: str
    fact_numbers: list[int]


@agent(role="archivist")
async def archivist(question: str, *, limit: int = 10, model: Model | None = None) -> Recollection:
    """Recall from the lab's other runs, and its corrections. A model's answer must name the facts that it rests on."""

    def read(call: Call) -> list[Fact]:
        return search_record(call.session.chain, question, limit, without=call.session.journal.run)

    facts = await recording.look_up("recall", {"question": question, "limit": limit}, read)
    reason(f"Recalled {len(facts)} fact(s).", retrieved=[f"{fact.run}/{fact.path}" for fact in facts if fact.run])
    if not facts:
        return Recollection(answer="The lab has no record of that.", facts=[])

    def check(cited: _Cited) -> None:
        if not cited.fact_numbers or not set(cited.fact_numbers) <= set(range(len(facts))):
            raise ValueError(f"give the numbers of the facts that you used, from 0 to {len(facts) - 1}")

    lines = [f"{fact.when}: {fact.what} {fact.why or ''}".rstrip() for fact in facts]
    numbered = [f"{number}. {line}" for number, line in enumerate(lines)]
    if cited := await advise(model, "archivist", question, _Cited, numbered, check=check):
        return Recollection(answer=cited.answer, facts=[facts[number] for number in dict.fromkeys(cited.fact_numbers)])
    return Recollection(answer=lines[0], facts=facts)
