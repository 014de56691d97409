"""Asks people for a tool call, and applies what they decided to it."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from labwarden.errors import Refused
from labwarden.ledger.records import Fields
from labwarden.runtime.desk import refusal
from labwarden.runtime.tools import Tool
from labwarden.trust.gate import Need, Policy
from labwarden.trust.requests import PERMISSIONS
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode, plain

if TYPE_CHECKING:
    from labwarden.runtime.tool_call import ToolCall


def estimate(call: ToolCall, tool: Tool[Any], values: dict[str, Any]) -> dict[str, float]:
    if tool.cost is None:  # a tool that charges with no estimate is expected to cost what it last did
        return call.session.journal.last_cost.get(tool.name, {})
    try:
        return tool.estimate(values)
    except Exception as error:
        raise Refused("cost", f"{tool.name} refused: its cost cannot be estimated ({error}). Mend `cost=`.") from None


def offer(call: ToolCall, tool: Tool[Any], policy: Policy, args: Json) -> Fields:
    """What a person is shown of a call, and what their edit is checked against."""
    return {
        "tool": tool.name,
        "effect": policy.effect,
        "has_undo": tool.undo is not None,
        "estimate": estimate(call, tool, decode(args, may_import=True)),
        "cost_varies": callable(tool.cost),
        "bounds": [asdict(bound) for bound in policy.bounds],
        "schema": call.session.recorder.pack(tool.schema),
    }


def apply_decision(call: ToolCall, closed: Fields) -> None:
    if closed["outcome"] != "approved":
        raise refusal(closed, call.name)
    if closed.get("pick") and call.name == "choose":
        option, args = call.options[closed["pick"] - 1]
        call.become(option.tool, args)
        call.extra["pick"] = closed["pick"]
    if closed.get("edit"):
        call.change(decode(closed["edit"]))
        changes = {**call.extra.get("edit", {}).get("changes", {}), **plain(closed["edit"])}
        call.extra["edit"] = {"changes": changes, "by": closed["by"], "reason": closed.get("reason")}


class Approvals:
    """The decisions that one call has had. An approval is for exact arguments, and for no other call."""

    def __init__(self, call: ToolCall) -> None:
        self._call = call
        self._session = call.session
        self._given: list[tuple[str, Fields, Fields]] = []

    async def take_up_earlier(self) -> None:
        """A denial or an edit holds even if the contract has since stopped asking."""
        journal, desk = self._session.journal, self._session.desk
        begun = journal.begun.get(self._call.path)
        for request_id in list(begun.requests) if begun else ():
            request = journal.requests[request_id]
            if request["type"] in PERMISSIONS and (request_id in journal.closed or desk.decision(request_id)):
                closed = await desk.outcome(self._call, request_id)
                if closed["outcome"] != "withdrawn":
                    self._note(request, closed)

    def _note(self, request: Fields, closed: Fields) -> None:
        apply_decision(self._call, closed)
        self._given.append((self._call.inputs_hash, request, closed))
        if closed.get("pick") and self._session.fork is not None:
            self._session.fork.override(self._call)  # if `--set` changes the option picked, it is asked for again

    def suffice(self, need: Need, policy: Policy) -> bool:
        rules = policy.rules
        for inputs_hash, request, closed in self._given:
            allowed = [*(rules.approvers or closed["by"]), f"agent:{rules.reviewer}"]
            parties = [name for name in closed["by"] if name in allowed]
            in_person = need.grantable or not request["grantable"]
            if inputs_hash == self._call.inputs_hash and len(parties) >= need.approvals and in_person:
                self._call.extra["approved_by"] = parties
                return True
        return False

    async def ask(self, need: Need, policy: Policy, options: list[Fields] | None = None) -> None:
        call, session, rules = self._call, self._session, policy.rules
        bounds = session.warden.gate.requests
        fields = {
            **({"options": options, "tool": None} if options else offer(call, call.tool, policy, call.args)),
            "why": need.why,
            "needs": need.approvals,
            "grantable": need.grantable,
            "approvers": rules.approvers,
            "reviewer": rules.reviewer,
            "lifetime": rules.expire_after,
            "batch": {"calls": bounds.max_batch, "cost": bounds.max_batch_cost, "seconds": bounds.max_grant},
        }
        kind = "proposal" if need.proposal else "approval"
        terms = (
            call.inputs_hash,
            need.approvals,
            need.grantable,
            rules.approvers,
            rules.reviewer,
            len(self._given),
        )
        request_id = session.desk.request_id(call.path, kind, terms)
        while session.journal.closed.get(request_id, {}).get("outcome") == "withdrawn":
            request_id = session.desk.request_id(request_id)  # the contract changed, then changed back
        session.desk.withdraw(call.path, keep=request_id)
        session.desk.open(call, kind, request_id, fields)
        if rules.reviewer and request_id in session.journal.open_requests:
            await session.seek_review(request_id, rules.reviewer)
        closed = await session.desk.outcome(call, request_id)
        self._note(session.journal.requests[request_id], closed)
