"""What may hold a call back, apart from approvals. Each function waits if it must, and says whether it did."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labwarden.errors import Refused
from labwarden.ledger.records import Fields
from labwarden.runtime.calls.approvals import apply_decision, offer
from labwarden.runtime.replay.call import Call
from labwarden.runtime.requests import refusal
from labwarden.trust import changes
from labwarden.trust.gate import Policy

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall


async def while_halted(call: Call) -> bool:
    if why := call.session.warden.halted:
        await call.session.waits.park(call, "halt", why=why)
    return bool(why)


async def stop_for_person(call: Call, editable: Fields) -> Fields | None:
    """On a paused run or at a breakpoint, the call waits in the queue. Returns the decision, if one is made."""
    session = call.session
    steering, desk = session.steering, session.requests
    if not (steering.paused or steering.breakpoints or call.path in session.journal.begun):
        return None
    request_id = desk.request_id(call.path, "breakpoint")
    if why := steering.stops_at(call):
        desk.open(call, "breakpoint", request_id, {"why": [why], **editable})
    while request_id in session.journal.requests:
        if closed := desk.take_in(request_id):
            return None if closed["outcome"] == "withdrawn" else closed
        if steering.stops_at(call):
            await session.waits.park(call, request_id, "steering")
        else:
            desk.close(request_id, "withdrawn")
    return None


async def at_breakpoint(call: ToolCall) -> None:
    steering = call.session.steering
    stops = (steering.paused or steering.breakpoints) and call.kind == "tool" and not call.options
    if closed := await stop_for_person(call, offer(call, call.tool, call.policy, call.args) if stops else {}):
        apply_decision(call, closed)


async def for_drift(call: ToolCall) -> bool:
    """Note the tool's version. Under a contract, a changed schema waits until a person accepts it."""
    session, tool = call.session, call.tool
    if tool in session.warden.pinned:
        return False
    changes.note_version(session.chain, tool.kind, tool.name, tool.version)
    pin = changes.make_pin(tool.name, tool.version, tool.schema, tool.signature.result_schema)
    earlier = changes.pins_of(session.chain, tool.name)
    drifted = tool.kind == "tool" and earlier and pin["digest"] not in {known["digest"] for known in earlier}
    waits = bool(drifted and earlier[-1]["version"] not in tool.adapters)
    if waits and session.warden.gate.contract is None:
        session.warden.pinned.add(tool)  # but not in the lab: this run accepts nothing for those with contracts
        return False
    if waits:
        why = changes.describe_drift(earlier[-1], pin)
        closed = await session.requests.ask(call, "drift", {"why": [why]}, tool.name, pin["digest"], shared=True)
        if closed["outcome"] != "approved":
            raise Refused("drift", f"{call.name} refused: {why}. {refusal(closed, 'The change')}")
        pin["accepted_by"] = closed["by"]
    is_new = not any((known["version"], known["digest"]) == (pin["version"], pin["digest"]) for known in earlier)
    if tool.kind == "tool" and is_new and tool not in session.warden.pinned:
        session.chain.tell({"kind": "pin", **pin})
        session.chain.refresh()
    session.warden.pinned.add(tool)
    return waits


async def for_stand_in(call: ToolCall) -> bool:
    if call.session.has_stand_in(call):
        return False
    run = call.session.journal.run
    why = (
        f"{call.path} would change the world, and {call.name} has no `rehearse=` stand-in, so the run stops "
        f"there. To do it for real: labwarden fork {run} --live"
    )
    await call.session.waits.park(call, "halt", why=why)
    return True


async def for_canary(call: ToolCall, policy: Policy) -> bool:
    wanted, session = policy.rules.canary, call.session
    if wanted is None:
        return False
    first = session.journal.outcomes[call.name][:wanted]
    sent = session.warden.canaries(call.name)
    if len(first) == wanted or call.path in sent:
        return False
    if len(first) + len(sent) < wanted:
        sent.add(call.path)
        return False
    await session.waits.park(call, ("canary", call.name))
    return True


async def for_check_in(call: ToolCall, policy: Policy, key: str | None) -> bool:
    """`key` is the contract entry that is due to check in."""
    if not policy.check_ins:
        return False
    session, journal = call.session, call.session.journal
    if key is not None:
        count, last = len(journal.steps[key]), session.warden.last_check_in(key)
        fields = {"why": [f"{key} has made {count - last} calls since a person last looked"], "entry": key}
        closed = await session.requests.ask(call, "check-in", {**fields, "count": count}, key, last, shared=True)
        if closed["outcome"] != "approved":
            raise refusal(closed, f"{call.name}, after a check-in,")
        session.warden.checked_in(journal.requests[closed["request"]])
        return True
    for key in policy.check_ins:
        journal.steps[key].add(call.path)
    call.extra["steps"] = list(policy.check_ins)
    return False


async def for_resource(call: ToolCall) -> bool:
    if not call.session.warden.is_blocked(call):
        return False
    await call.session.waits.park(call, ("resource", call.extra["resource"]))
    return True
