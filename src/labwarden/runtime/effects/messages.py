"""Messages between agents. Sending is an effect whose result is the message as it was delivered."""

from __future__ import annotations

from collections.abc import Coroutine
from typing import Any

from labwarden.ledger.records import Fields
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.runtime.replay.mailboxes import Message
from labwarden.values.encoding import encode


class _Sending(Call):
    def deliver(self, entry: Fields) -> None:
        self.session.mailboxes.deliver(entry)
        super().deliver(entry)


async def _perform(call: Call) -> Fields:
    editable = {"schema": {"type": "object", "properties": {"body": {}}, "additionalProperties": False}}
    closed = await call.session.steering.stop_for_person(call, editable) or {}
    while await call.session.steering.while_halted(call):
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
    scope.session.mailboxes.join(group, scope.actor.name)


async def receive(wait: bool = True) -> Message | None:
    """The next message for this agent. With `wait=False`, None if there is none."""
    scope = current_scope("lw.receive")
    if not wait and not scope.session.mailboxes.waiting_for(scope.actor.name):
        return None
    message = await scope.session.mailboxes.receive(scope.actor.name)
    scope.note("received", {"message": message.path})
    return message
