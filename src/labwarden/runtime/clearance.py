"""Takes a tool call through the gate. When `clear` returns, the call may start, and any intent is durable."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from labwarden.errors import Refused
from labwarden.runtime import alarms, holds
from labwarden.runtime.approvals import Approvals, estimate, offer
from labwarden.runtime.scope import Abandoned
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.admission import streak
from labwarden.trust.gate import Need, Policy
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.tool_call import ToolCall


async def clear(call: ToolCall) -> None:
    """Any wait sends the call through again from the top, so what it meets last is the current contract."""
    session, warden = call.session, call.session.warden
    if call.invalid is not None:
        raise call.invalid
    if session.fork is not None:
        session.fork.override(call)
    await holds.at_breakpoint(call)
    approvals = Approvals(call)
    await approvals.take_up_earlier()
    while True:
        if call.abandoned:
            raise Abandoned
        if await holds.while_halted(call):
            continue
        if call.name == "choose" and call.options:
            await _offer_options(call, approvals)
            continue
        policy, call.basis = call.policy, None
        _judge(call, policy)
        need = _need(call, policy)
        if warden.halted or await holds.for_drift(call):
            continue
        if call.rehearsed:
            if await holds.for_stand_in(call):
                continue
            call.extra |= {"would_need": need.why} if need.approvals else {}
            return
        if need.approvals and call.take_files_as_they_are():
            continue
        if need.approvals and not approvals.suffice(need, policy):
            await approvals.ask(need, policy)
            continue
        if (
            await holds.for_canary(call, policy)
            or await holds.for_check_in(call, policy)
            or await holds.for_resource(call)
        ):
            continue
        if await session.dispatcher.admit(call, policy):
            return


def _judge(call: ToolCall, policy: Policy) -> None:
    session, tool = call.session, call.tool
    call.extra["effect"] = policy.effect
    if session.warden.gate.digest:
        call.extra["contract"] = session.warden.gate.digest[7:23]
    values = call.values() if policy.bounds or callable(tool.cost) or callable(tool.resource) else {}
    policy.check(values, call.typed)
    if policy.rules.options and not call.options:
        problem = "the contract wants a person to pick between two options. Offer them with lw.choose"
        raise Refused("options", f"{call.name} refused: {problem}.")
    call.estimate = estimate(call, tool, values)
    if call.estimate:
        session.warden.gate.check_units(call.name, call.estimate)
    if policy.effect != "sandboxed":
        try:
            call.extra["resource"] = tool.resource_for(values)
        except Exception as error:
            raise Refused("resource", f"{call.name} refused: its `resource=` raised {error!r}. Mend it.") from None
    call.rehearsed = session.rehearses(call, policy)


def _need(call: ToolCall, policy: Policy) -> Need:
    session, need = call.session, policy.need
    for why in alarms.before(call):
        need = need.plus(why, grantable=False)
    for actor, wanted in policy.earners:
        session.recorder.commit()
        if (earned := streak(session.store, actor.name, actor.version)) < wanted:
            need = need.plus(
                f"{actor.name} proposes until {wanted} calls in a row succeed; it has {earned}", proposal=True
            )
    if session.fork is not None and policy.effect in WORLD_CHANGING and (earlier := session.fork.repeats(call)):
        need = need.plus(f"run {earlier} has already called {call.name}, and this would do it again", grantable=False)
    if policy.effect in WORLD_CHANGING and session.journal.start.get("ask_each"):
        need = need.plus("this fork asks before each call that changes the world", grantable=False)
    return need


async def _offer_options(call: ToolCall, approvals: Approvals) -> None:
    """Each option must be one that the gate would let through. The one picked is then judged as any call."""
    offers, policies = [], []
    for (option, args), described in zip(call.options, call.args["options"], strict=True):
        policies.append(policy := call.session.warden.policy(option.tool, call.scope.actor))
        policy.check(decode(args, may_import=True), option.args)
        offers.append({**described, **offer(call, option.tool, policy, args)})
    strictest = max(policies, key=lambda policy: policy.need.approvals)
    need = replace(strictest.need, approvals=max(strictest.need.approvals, 1), grantable=False)
    await approvals.ask(replace(need, why=need.why or ["the agent offers options"]), strictest, offers)
