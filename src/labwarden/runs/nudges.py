"""Nudges to a study that is under way: those that it has had, and the checks on a new one."""

from __future__ import annotations

from collections.abc import Mapping

from labwarden.errors import BadInput
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import NudgeRecord
from labwarden.ledger.records import timestamp
from labwarden.runs.access import Access, Named
from labwarden.team.nudges import Nudge, Vocabulary, form_schema
from labwarden.team.plans import notes_of
from labwarden.team.steering import rules_in_force
from labwarden.team.validation import read
from labwarden.values.canonical import Row


def _vocabulary(journal: Journal) -> Vocabulary | None:
    studies = notes_of(journal, "study")
    return Vocabulary(**studies[-1]) if len(studies) > len(notes_of(journal, "searched")) else None


def describe_nudges(access: Access, run: Named) -> Row:
    journal = access.journal(run)
    records = access.chain().of_kind(NudgeRecord, journal.run)
    sent = [{"by": data["by"], "timestamp": timestamp(data["at"]), "nudge": data["nudge"]} for data in records]
    for one in sent:
        one["restated"] = [one["nudge"]] if isinstance(one["nudge"], str) else Nudge(**one["nudge"])._restated()
    vocabulary = _vocabulary(journal)
    in_force = rules_in_force(journal) if vocabulary else []
    return {"sent": sent, "schema": form_schema(), "vocabulary": vocabulary and dict(vocabulary), "in_force": in_force}


def send_nudge(access: Access, run: Named, nudge: Mapping[str, object] | str) -> Row:
    journal, person = access.journal(run), access.person("steer")
    typed = None if isinstance(nudge, str) else read(Nudge, nudge, "The nudge")
    if journal.ended:
        raise BadInput(f"Run {journal.run} has {journal.status['status']}, so it cannot be steered.")
    if (vocabulary := _vocabulary(journal)) is None:
        raise BadInput(f"Run {journal.run} has no `Study.search` under way, so nothing in it would hear a nudge.")
    restated = typed._restated() if typed else str(nudge).strip().splitlines()
    if not restated:
        raise BadInput(f"The nudge says nothing. Give any of: {', '.join(Nudge.model_fields)}.")
    if typed:
        vocabulary.check(typed)
    elif not vocabulary.takes_words:
        raise BadInput(f"This study has no model to read words. Give any of: {', '.join(Nudge.model_fields)}.")
    body = typed.model_dump(exclude_none=True, warnings=False) if typed else nudge
    access.store.tell({"kind": "nudge", "run": journal.run, "nudge": body, **person.signature()})
    return {"run": journal.run, "restated": restated}
