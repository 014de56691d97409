"""Messages as agents receive them."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labwarden.ledger.records import Fields, Record
from labwarden.runtime.replay.call import Scope
from labwarden.runtime.requests import cite
from labwarden.values.canonical import digest
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.session import Session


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


class Mailboxes:
    """Mailboxes are by agent name. They live on the agents' loop, so replay fills them as the run did."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._mailboxes: defaultdict[str, asyncio.Queue[Message]] = defaultdict(asyncio.Queue)
        self._groups: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self.receivers = 0

    def join(self, group: str, agent: str) -> None:
        self._groups[group][agent] = None

    def deliver(self, entry: Fields) -> None:
        if entry["status"] != "ok":
            return
        journal = self._session.journal
        address, sender = journal.unpack(entry["args"]), entry["agent"]
        group = address.get("group")
        for name in [name for name in self._groups[group] if name != sender] if group else [address["to"]]:
            body = decode(journal.unpack(entry["result"]), may_import=True)
            self._mailboxes[name].put_nowait(Message(body, sender, group, entry["path"]))

    def inject(self, record: Record) -> None:
        """A person's message has no call. It is recorded as a result, to be delivered in its turn."""
        data, session = record.data, self._session
        args = {"group": EVERYONE} if data["to"] == EVERYONE else {"to": data["to"]}
        about = {"path": f"{session.root_name}/person#{record.seq}", "type": "message", "name": "person"}
        result = {
            "status": "ok",
            "result": data["body"],
            "outputs_digest": digest(data["body"]),
            "injected": True,
        }
        fields = {"agent": f"person:{data['by']}", "args": args, "inputs_hash": digest(args), **cite(record)}
        session.ready.append(session.recorder.add({"kind": "result", **about, **fields, **result}))

    async def receive(self, scope: Scope) -> Message:
        self.receivers += 1
        try:
            message = await self._mailboxes[scope.actor.name].get()
        finally:
            self.receivers -= 1
        scope.note("received", {"message": message.path})
        return message

    def waiting_for(self, agent: str) -> int:
        return self._mailboxes[agent].qsize()
