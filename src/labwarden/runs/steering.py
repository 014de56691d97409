"""What a person may name when they steer a run: its agents, tools and knobs. This may load the run's code."""

from __future__ import annotations

from typing import TypeVar

from labwarden.define.agents import Agent
from labwarden.define.definitions import Definition, known
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Unencodable, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import KnobRecord, MessageRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.records import timestamp
from labwarden.runs.launch import agent_of, recorded_contract
from labwarden.runtime.effects.knobs import check_knob, describe_knobs
from labwarden.runtime.replay.mailboxes import EVERYONE
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

D = TypeVar("D", bound=Definition)


def _defined(journal: Journal, kind: type[D]) -> dict[str, D]:
    """The run's tools or agents, including those that it has not come to, if its code can be loaded here."""
    try:
        return known(kind, agent_of(journal))
    except BadInput:
        return {}


def check_breakpoint(journal: Journal, name: str) -> None:
    met: list[Mixed] = [journal.start, *journal.items]
    names = {"send", "publish", *(record.get(field) for record in met for field in ("agent", "name", "role"))}
    if name not in names:
        agents = _defined(journal, Agent)
        names |= {*_defined(journal, Tool), *agents, *(agent.role for agent in agents.values())}
    if name not in names:
        raise BadInput(f"Run {journal.run} has no agent, role or tool {name!r}. {suggest(name, filter(None, names))}")


def read_message(journal: Journal, body: object, to: str | None) -> MessageRecord:
    if to not in (None, EVERYONE):
        agents = {journal.start["agent"], *(note["agent"] for note in journal.notes.values())}
        if to not in agents and to not in (agents := agents | _defined(journal, Agent).keys()):
            raise BadInput(f"Run {journal.run} has no agent {to!r}. {suggest(str(to), agents)}")
    try:
        encoded = Redactor(journal.store.folder)(encode(body))
    except Unencodable as error:
        raise BadInput(str(error)) from None
    return {"kind": "message", "run": journal.run, "to": to or EVERYONE, "body": encoded}


def read_turn(chain: LabChain, journal: Journal, name: str, value: object, reason: str) -> KnobRecord:
    if not (reason or "").strip():
        raise BadInput(f"Say why {name} is being turned, for the record.")
    tools = _defined(journal, Tool) if name.startswith(("budget.", "limit.")) else {}
    encoded = check_knob(name, value, journal, recorded_contract(journal), chain, tools)
    return {"kind": "knob", "run": journal.run, "name": name, "value": encoded, "reason": reason}


def knob_rows(chain: LabChain, journal: Journal) -> list[Row]:
    turns: dict[str, list[Row]] = {}
    for data in chain.of_kind(KnobRecord, journal.run):
        turn = {"value": plain(data["value"]), "by": data["by"], "reason": data.get("reason")}
        turns.setdefault(data["name"], []).append({**turn, "timestamp": timestamp(data["at"])})
    rows = describe_knobs(journal, recorded_contract(journal), chain)
    return [{**row, "turns": turns.get(row["name"], [])} for row in rows]
