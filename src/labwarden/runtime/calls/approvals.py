"""Asks people for a tool call, and applies what they decided to it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from labwarden.define.tools import Tool
from labwarden.errors import Refused
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Basis
from labwarden.ledger.kinds.run import ChangeFields, ClosedRecord, Offer, OptionFields, RequestRecord, RequestTerms
from labwarden.runtime.calls.basis import Copies, basis_now, bounds_in
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.replay.fork_changes import apply_changes
from labwarden.runtime.requests import Requests, refusal
from labwarden.trust import grants
from labwarden.trust.basis import basis_of, changed_files, changed_version
from labwarden.trust.gate import Need, Policy
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.requests import PERMISSIONS
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Json, digest, tagged, with_files
from labwarden.values.decoding import decode, plain

#: Has the named agent review a request.
Review = Callable[[str, str], Awaitable[None]]


def estimate(call: ToolCall, tool: Tool[object], values: dict[str, object]) -> dict[str, float]:
    if tool.cost is None:  # a tool that charges with no estimate is expected to cost what it last did
        return call.session.journal.last_cost.get(tool.name, {})
    try:
        return tool.estimate(values)
    except Exception as error:
        raise Refused("cost", f"{tool.name} refused: its cost cannot be estimated ({error}). Mend `cost=`.") from None


def offer(call: ToolCall, tool: Tool[object], policy: Policy, args: Json) -> Offer:
    """What a person is shown of a call, and what their edit is checked against."""
    return {
        "tool": tool.name,
        "effect": policy.effect,
        "has_undo": tool.undo is not None,
        "estimate": estimate(call, tool, decode(args, may_import=True)),
        "cost_varies": callable(tool.cost),
        "bounds": bounds_in(policy),
        "schema": call.session.recorder.pack(tool.schema),
        "basis": call.session.redact(basis_now(tool, policy, args)),
    }


def apply_decision(call: ToolCall, closed: ClosedRecord) -> None:
    if closed["outcome"] != "approved":
        raise refusal(closed, call.name)
    if closed.get("pick") and call.name == "choose":
        option, args = call.options[closed["pick"] - 1]
        call.become(option.tool, args)
        call.extra["pick"] = closed["pick"]
    if closed.get("edit"):
        call.change(decode(closed["edit"]))
        changes = {**(call.extra["edit"]["changes"] if "edit" in call.extra else {}), **plain(closed["edit"])}
        call.extra["edit"] = {"changes": changes, "by": closed["by"], "reason": closed.get("reason")}


def still_as_approved(call: ToolCall) -> bool:
    """For a call that has waited since it was found to be approved."""
    return not (call.basis and call.basis["files"]) or basis_now(call.tool, call.policy, call.args) == call.basis


def _arguments_of(call: ToolCall) -> str:
    """A digest that leaves out the content of files, which is compared apart so that a change can be shown."""
    return digest(with_files(call.args, lambda file: file["path"]))


def _approved(call: ToolCall, given: list[Given]) -> list[Given]:
    arguments = given and _arguments_of(call)
    return [one for one in given if one.arguments == arguments]


class Given(NamedTuple):
    arguments: str
    basis: Basis
    request: RequestRecord
    closed: ClosedRecord


@dataclass
class Approvals:
    """`given` gathers the approvals that one call has had.

    An approval is for exact arguments, one version of the tool and one content of each file, and for no other call.
    """

    journal: Journal
    chain: LabChain
    redact: Redactor
    requests: Requests
    permissions: Permissions
    review: Review

    async def take_up_earlier(self, call: ToolCall, given: list[Given]) -> None:
        """A denial or an edit holds even if the contract has since stopped asking."""
        journal, requests = self.journal, self.requests
        begun = journal.begun.get(call.path)
        for request_id in list(begun.requests) if begun else ():
            request = journal.requests[request_id]
            if request["type"] in PERMISSIONS and (request_id in journal.closed or requests.decision(request_id)):
                closed = await requests.outcome(call, request_id)
                if closed["outcome"] != "withdrawn":
                    self._note(call, given, request, closed)

    def _basis(self, request: RequestRecord, pick: int | None = None) -> Basis:
        unpacked = self.journal.unpack(request)
        basis = basis_of(unpacked, pick)
        if "folder" not in basis:
            args = (unpacked["options"][pick - 1] if pick else unpacked)["args"]
            basis["files"] = {file["path"]: file["digest"] for file in tagged(args, "file")}
        return basis

    def _note(self, call: ToolCall, given: list[Given], request: RequestRecord, closed: ClosedRecord) -> None:
        apply_decision(call, closed)
        basis = self._basis(request, closed.get("pick"))
        basis["files"] = closed.get("files", {}) | basis["files"]
        given.append(Given(_arguments_of(call), basis, request, closed))
        if closed.get("pick"):
            apply_changes(call)  # if `--set` changes the option picked, it is asked for again

    def _to_compare(self, call: ToolCall, before: Basis, now: Basis) -> Basis:
        """`before`, saying of every file that the call names what was approved of it."""
        begun = self.journal.begun.get(call.path)
        files = (dict.fromkeys(now["files"]) if "folder" in before else {}) | before["files"]
        if begun and begun.attempts:  # a file that was not there may be this call's own output
            files = {path: content for path, content in files.items() if content}
        return {**before, "files": files}

    def _differs(self, call: ToolCall, before: Basis, now: Basis) -> bool:
        before = self._to_compare(call, before, now)
        return changed_version(before, now) or bool(changed_files(before, now))

    def suffice(self, call: ToolCall, given: list[Given], need: Need) -> bool:
        policy, rules = call.policy, call.policy.rules
        for _, basis, request, closed in _approved(call, given):
            allowed = [*(rules.approvers or closed["by"]), f"agent:{rules.reviewer}"]
            parties = [name for name in closed["by"] if name in allowed]
            in_person = need.grantable or not request["grantable"]
            now = basis_now(call.tool, policy, call.args)
            if len(parties) >= need.approvals and in_person and not self._differs(call, basis, self.redact(now)):
                call.extra["approved_by"], call.basis = parties, now
                return True
        return False

    def _changes(self, call: ToolCall, given: list[Given], now: Basis, overtaken: Basis | None) -> list[ChangeFields]:
        """Since this call was last approved or asked about, or else since a grant that would have covered it."""
        if approved := _approved(call, given):
            before, since = self._to_compare(call, approved[-1].basis, now), "it was approved"
        elif overtaken is not None:
            before, since = overtaken, "it was first asked for"
        elif grant := grants.outgrown(self.chain, call.name, self.journal.campaign, now):
            before, since = grant.basis, f"grant {grant.id} was given"
        else:
            return []
        changes: list[ChangeFields] = self.redact(
            Copies(self.journal.store.folder).describe(call.tool, before, now, since)
        )
        return changes

    async def offer_options(self, call: ToolCall, given: list[Given]) -> None:
        """Each option must be one that the gate would let through. The one picked is then judged as any call."""
        offers, policies = list[OptionFields](), list[Policy]()
        for (option, args), described in zip(call.options, call.args["options"], strict=True):
            policies.append(policy := self.permissions.policy(option.tool, call.actor))
            policy.check(decode(args, may_import=True), option.args)
            offers.append({**described, **offer(call, option.tool, policy, args)})
        strictest = max(policies, key=lambda policy: policy.need.approvals)
        need = replace(strictest.need, approvals=max(strictest.need.approvals, 1), grantable=False)
        await self.ask(call, given, replace(need, why=need.why or ["the agent offers options"]), strictest, offers)

    async def ask(
        self, call: ToolCall, given: list[Given], need: Need, policy: Policy, options: list[OptionFields] | None = None
    ) -> None:
        journal, requests, rules = self.journal, self.requests, policy.rules
        if call.turn and call.path not in journal.begun and (denial := call.turn.denial(call.name, call.asked)):
            raise Refused("denied", denial)  # a model that insists must not wear a person down
        bounds = self.permissions.gate.requests
        fields: RequestTerms = (
            {"options": options, "tool": None} if options else {**offer(call, call.tool, policy, call.args)}
        )
        fields |= {
            "why": need.why,
            "needs": need.approvals,
            "grantable": need.grantable,
            "approvers": rules.approvers,
            "reviewer": rules.reviewer,
            "batch": {"calls": bounds.max_batch, "cost": bounds.max_batch_cost, "seconds": bounds.max_grant},
        }
        kind = "proposal" if need.proposal else "approval"
        terms = (call.inputs_hash, need.approvals, need.grantable, rules.approvers, rules.reviewer, len(given))
        request_id, overtaken = requests.request_id(call.path, kind, terms), None
        while (request := journal.requests.get(request_id)) is not None:
            is_undecided = request_id in journal.open_requests and not requests.decision(request_id)
            if is_undecided and not options and self._differs(call, before := self._basis(request), fields["basis"]):
                requests.close(request_id, "withdrawn")
                overtaken = before
            if request_id not in journal.closed or journal.closed[request_id]["outcome"] != "withdrawn":
                break
            request_id = requests.request_id(request_id)  # its basis changed, or the contract changed and back
        if request is None:
            tools = [option.tool for option, _ in call.options] if options else [call.tool]
            for tool, basis in zip(tools, [one["basis"] for one in options or ()] or [fields["basis"]], strict=True):
                Copies(journal.store.folder).keep(tool, basis)
            if not options and (changes := self._changes(call, given, fields["basis"], overtaken)):
                fields |= {"changed": changes, "why": [*(change["what"] for change in changes), *need.why]}
        requests.withdraw(call.path, keep=request_id)
        requests.open(call, kind, request_id, fields, lifetime=rules.expire_after)
        if rules.reviewer and request_id in journal.open_requests:
            await self.review(request_id, rules.reviewer)
        closed = await requests.outcome(call, request_id)
        self._note(call, given, journal.requests[request_id], closed)
