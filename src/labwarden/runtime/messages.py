"""Messages between agents. Sending is an effect whose result is the message as it was delivered."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labwarden.ledger.records import Fields, Record
from labwarden.runtime import holds
from labwarden.runtime.desk import cite
from labwarden.runtime.scope import Call, Scope, current_scope
from labwarden.values.canonical import digest
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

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


class Post:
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
        session.ready.append(session.recorder.add("result", {**about, **fields, **result}))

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


class _Sending(Call):
    def deliver(self, entry: Fields) -> None:
        self.session.post.deliver(entry)
        super().deliver(entry)


async def _perform(call: Call) -> Fields:
    editable = {"schema": {"type": "object", "properties": {"body": {}}, "additionalProperties": False}}
    closed = await holds.stop_for_person(call, editable) or {}
    while await holds.while_halted(call):
        pass
    if closed.get("outcome") == "denied":
        return {"status": "dropped", "result": None, "dropped_by": closed["by"]}
    body = closed["edit"]["body"] if closed.get("edit") else call.args["body"]
    return {**call.session.success(body), **({"edited_by": closed["by"]} if closed.get("edit") else {})}


async def _post(call: Call) -> None:
    await call.wait()


def send(to: Any, body: Any) -> Coroutine[Any, Any, None]:
    """Put a message in the mailbox of an agent, given as itself or by name."""
    args = {"to": str(getattr(to, "name", to)), "body": encode(body)}
    return _post(_Sending(current_scope("lw.send"), "message", "send", args, _perform))


def publish(group: str, body: Any) -> Coroutine[Any, Any, None]:
    """Send to every other agent that has joined the group. The group `"*"` holds every agent so far."""
    args = {"group": str(group), "body": encode(body)}
    return _post(_Sending(current_scope("lw.publish"), "message", "publish", args, _perform))


def join(group: str) -> None:
    """Receive what is published to this group from now on."""
    scope = current_scope("lw.join")
    scope.session.post.join(group, scope.actor.name)


async def receive(wait: bool = True) -> Message | None:
    """The next message for this agent. With `wait=False`, None if there is none."""
    scope = current_scope("lw.receive")
    if not wait and not scope.session.post.waiting_for(scope.actor.name):
        return None
    return await scope.session.post.receive(scope)
