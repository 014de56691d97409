"""Reads a run into the account that exports are written from."""

from __future__ import annotations

import json

from labwarden.account.calls import EFFECTS, Calls
from labwarden.account.forks import with_outdated
from labwarden.lab.run import Run
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import DecisionRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.ledger.outcomes import error_text
from labwarden.ledger.reading import find_request
from labwarden.ledger.records import Record, timestamp
from labwarden.provenance.account import Account
from labwarden.runtime.replay.ancestry import lineage
from labwarden.runtime.undo import undo_runs
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.requests import view
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import TAG, Row
from labwarden.values.decoding import plain

_FORK_CHANGES = ("results", "set", "failed", "knobs", "models", "prompts")


def _with_last_message(journal: Journal, entry: ResultRecord) -> ResultRecord:
    """A model is sent its whole conversation each time, which would make an export grow with its square."""
    args = entry["args"]
    args = json.loads(journal.store.blob(args["digest"])) if args.get(TAG) == "blob" else args
    messages = args.get("messages", [])
    if isinstance(messages, dict) and messages.get(TAG) == "chain":
        messages = messages["tail"] or (messages["head"] and json.loads(journal.store.blob(messages["head"]))["tail"])
    return {**entry, "args": {**args, "messages": (journal.unpack(messages) or [])[-1:]}}


def _calls(journal: Journal, live: bool) -> list[Row]:
    account, calls = Calls(journal, live), []
    for entry in account.entries(EFFECTS):
        shown = _with_last_message(journal, entry) if entry["type"] == "model" else entry
        row = account.row(shown)
        ended = entry["at"] if entry["path"] in journal.results else None
        more = {"started": entry["at"] - row["walltime_s"], "ended": ended}
        calls.append({**row, **more, "version": entry.get("version"), "usage": entry.get("usage")})
    return calls


def _decision(record: Record[DecisionRecord]) -> Row:
    data: Mixed = record.data
    return {
        "record": record.name,
        **{key: data[key] for key in ("by", "via", "verdict", "at", "shown")},
        **{key: plain(data.get(key)) for key in ("reason", "edit", "pick", "grant", "review")},
        "value": plain(data.get("value", [None])[0]),
        "timestamp": timestamp(data["at"]),
    }


def _requests(chain: LabChain, journal: Journal) -> list[Row]:
    inherited = [one for entry in journal.results.values() if entry.get("reused") for one in entry.get("requests", ())]
    found = []
    for request_id in (*inherited, *journal.requests):
        decisions = chain.decisions(request_id)
        request = view(chain.store, *find_request(chain.store, request_id), [made.data for made in decisions])
        asked = {"asked": request.fields.get("args", {}), "decisions": [_decision(made) for made in decisions]}
        found.append(with_outdated(chain.store, [request])[0].to_json() | asked)
    return found


def account_of(chain: LabChain, journal: Journal) -> Account:
    store, start, status, contract = chain.store, journal.start, journal.status, journal.contract
    run = {
        "id": journal.run,
        **{key: start.get(key) for key in ("agent", "version", "campaign", "by", "via")},
        "parent": journal.parent and journal.parent.run,
        "changes": {key: plain(journal.unpack(start.get(key))) for key in _FORK_CHANGES if start.get(key)},
        "undone_by": [undo.run for undo in undo_runs(journal)],
        "undo_of": start.get("undo_of"),
        "status": status["status"],
        **Run(store, journal.run)._situation()._asdict(),
        "started": start["at"],
        "ended": status["at"] if journal.ended else None,
        "input": plain(journal.unpack(start["input"])),
        "result": plain(journal.unpack(status.get("result"))),
        "error": error_text(status.get("error")),
        "contract": journal.unpack(contract.get("text")),
        "contract_digest": contract.get("digest"),
    }
    redact = Redactor(store.folder)
    told = redact([run, _calls(journal, store.is_locked(journal.run)), _requests(chain.refresh(), journal)])
    return Account(journal, next(iter(store.public_keys())), redact, *told)


def runs_behind(chain: LabChain, journal: Journal) -> list[Journal]:
    """The run and its ancestors, with the runs that reviewed or undid their calls."""
    line = list(lineage(journal))
    reviews = [said["review"] for run in line for said in chain.of_kind(DecisionRecord, run.run) if "review" in said]
    undos = [undo for run in line for undo in undo_runs(run)]
    return [*line, *undos, *(Journal.load(chain.store, run) for run in reviews)]
