"""Takes a tool call through the gate. When `clear` returns, the call may start, and any intent is durable."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from labwarden.errors import Refused
from labwarden.runtime.calls import alarms, delays
from labwarden.runtime.calls.approvals import Approvals, estimate, offer
from labwarden.runtime.waits import Abandoned
from labwarden.trust.budget import Amounts
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import Subject, permit
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall


async def clear(call: ToolCall) -> None:
    """Any wait sends the call through again from the top, so what it meets last is the current contract."""
    session, warden = call.session, call.session.warden
    if call.invalid is not None:
        raise call.invalid
    if session.fork is not None:
        session.fork.override(call)
    await delays.at_breakpoint(call)
    approvals = Approvals(call)
    await approvals.take_up_earlier()
    while True:
        if call.abandoned:
            raise Abandoned
        if await delays.while_halted(call):
            continue
        if call.name == "choose" and call.options:
            await _offer_options(call, approvals)
            continue
        policy, call.basis = call.policy, None
        if policy.earners or (policy.before and "spend" in policy.before.uses):
            session.recorder.commit()  # the facts are read from the index
        subject = present(call)
        verdict = permit(subject, Facts(session.store))
        need, call.alarms = verdict.need, verdict.alarms
        alarms.sound(call, verdict.alarms)
        if verdict.refusal is not None:
            raise verdict.refusal
        if warden.halted or await delays.for_drift(call):
            continue
        if call.rehearsed:
            if await delays.for_stand_in(call):
                continue
            call.extra |= {"would_need": need.why} if need.approvals else {}
            return
        if need.approvals and call.take_files_as_they_are():
            continue
        if need.approvals and not approvals.suffice(need, policy):
            await approvals.ask(need, policy)
            continue
        if verdict.late_refusal is not None:
            raise verdict.late_refusal
        if (
            await delays.for_canary(call, policy)
            or await delays.for_check_in(call, policy, verdict.check_in)
            or await delays.for_resource(call)
        ):
            continue
        if await session.dispatcher.admit(call, subject):
            return


def present(call: ToolCall) -> Subject:
    """The call as the verdict takes it. Its records will say what it was judged as."""
    session, tool, policy = call.session, call.tool, call.policy
    call.extra["effect"] = policy.effect
    if session.warden.gate.digest:
        call.extra["contract"] = session.warden.gate.digest[7:23]
    values = call.values() if policy.bounds or callable(tool.cost) or callable(tool.resource) else {}

    def price() -> Amounts:
        call.estimate = estimate(call, tool, values)
        if policy.effect != "sandboxed":
            try:
                call.extra["resource"] = tool.resource_for(values)
            except Exception as error:
                raise Refused("resource", f"{call.name} refused: its `resource=` raised {error!r}. Mend it.") from None
        subject.rehearsed = call.rehearsed = session.rehearses(call, policy)
        return call.estimate

    subject = call.subject(values, price)
    return subject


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
