"""Messages between agents. Sending is an effect whose result is the message as it was delivered."""

from __future__ import annotations

from collections.abc import Coroutine

from labwarden.ledger.kinds.run import Offer, OutcomeFields, ResultRecord
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.runtime.replay.mailboxes import Message
from labwarden.values.encoding import encode


class _Sending(Call):
    def deliver(self, entry: ResultRecord) -> None:
        self.session.mailboxes.deliver(entry)
        super().deliver(entry)


async def _perform(call: Call) -> OutcomeFields:
    editable: Offer = {"schema": {"type": "object", "properties": {"body": {}}, "additionalProperties": False}}
    closed = await call.session.steering.stop_for_person(call, editable)
    while await call.session.steering.while_halted(call):
        pass
    if closed and closed["outcome"] == "denied":
        return {"status": "dropped", "result": None, "dropped_by": closed["by"]}
    if closed and closed.get("edit"):
        return {**call.session.success(closed["edit"]["body"]), "edited_by": closed["by"]}
    return call.session.success(call.args["body"])


async def _post(call: Call) -> None:
    await call.wait()


def send(to: object, body: object) -> Coroutine[object, None, None]:
    """Put a message in the mailbox of an agent, given as itself or by name."""
    args = {"to": str(getattr(to, "name", to)), "body": encode(body)}
    return _post(_Sending(current_scope("lw.send"), "message", "send", args, _perform))


def publish(group: str, body: object) -> Coroutine[object, None, None]:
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
    scope.note({"kind": "note", "type": "received", "message": message.path})
    return message
