"""Messages as agents receive them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import MessageRecord
from labwarden.ledger.kinds.parts import Cites
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.values.canonical import digest
from labwarden.values.classes import fix_name
from labwarden.values.decoding import decode

EVERYONE = "*"


@dataclass(frozen=True)
class Message:
    body: Any
    #: An agent's name, or `person:NAME`.
    sender: str
    #: The group that it was published to, or None if it was sent to this agent.
    group: str | None
    #: The path of the call that sent it.
    path: str


fix_name(Message, "labwarden.runtime.messages:Message")


def persons_message(journal: Journal, told: MessageRecord, cites: Cites) -> ResultRecord:
    """It has no call, so it is recorded as a result, to be delivered in its turn."""
    args = {"group": EVERYONE} if told["to"] == EVERYONE else {"to": told["to"]}
    return {
        "kind": "result", "path": f"{journal.start['agent']}/person#{told['seq']}", "type": "message", "name": "person",
        "agent": f"person:{told['by']}", "args": args, "inputs_hash": digest(args), **cites,
        "status": "ok", "result": told["body"], "outputs_digest": digest(told["body"]), "injected": True,
    }  # fmt: skip


class Mailboxes:
    """Mailboxes are by agent name. They live on the agents' loop, so replay fills them as the run did."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._mailboxes: defaultdict[str, asyncio.Queue[Message]] = defaultdict(asyncio.Queue)
        self._groups: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.receivers = 0

    def join(self, group: str, agent: str) -> None:
        self._groups[group][agent] = None

    def deliver(self, entry: ResultRecord) -> None:
        if entry["status"] != "ok":
            return
        journal = self._journal
        address, sender = journal.unpack(entry["args"]), entry["agent"]
        group = address.get("group")
        for name in [name for name in self._groups[group] if name != sender] if group else [address["to"]]:
            body = decode(journal.unpack(entry["result"]), may_import=True)
            self._mailboxes[name].put_nowait(Message(body, sender, group, entry["path"]))

    async def receive(self, agent: str) -> Message:
        self.receivers += 1
        try:
            return await self._mailboxes[agent].get()
        finally:
            self.receivers -= 1

    def waiting_for(self, agent: str) -> int:
        return self._mailboxes[agent].qsize()
