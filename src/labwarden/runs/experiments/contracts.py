"""Puts recorded runs before another contract, for `labwarden contract test`."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from labwarden.account.calls import Calls, cost_of
from labwarden.define import loading
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.define.tools import Tool
from labwarden.errors import Error
from labwarden.ledger.journal import Journal
from labwarden.runs.launch import recorded_contract
from labwarden.trust import changes
from labwarden.trust.actions import Effect, ToolFacts
from labwarden.trust.contract import Contract
from labwarden.trust.fit import check_fit
from labwarden.trust.gate import Gate
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.trial import PastCall, RememberedTool, Trial
from labwarden.trust.verdict import in_words
from labwarden.values.canonical import Row
from labwarden.values.decoding import decode, plain


def remembered_tools(chain: LabChain, journal: Journal) -> dict[str, ToolFacts]:
    """The tools that a run called, without loading its code."""
    tools: dict[str, ToolFacts] = {}
    for entry in Calls(journal, live=False).entries(("tool",)):
        if entry["name"] not in tools and (pins := changes.pins_of(chain, entry["name"])):
            pin = next((pin for pin in pins if pin["version"] == entry.get("version")), pins[-1])
            effect = next((one for one in get_args(Effect) if one == entry.get("effect")), None)
            tools[entry["name"]] = RememberedTool(entry["name"], effect, pin["shape"]["arguments"])
    return tools


def _code_of(journal: Journal) -> Agent[..., object] | None:
    with contextlib.suppress(Error):
        return loading.find_agent(journal.start["source"])
    return None


def _past_calls(journal: Journal, tools: Mapping[str, ToolFacts]) -> Iterator[tuple[PastCall, Gate]]:
    """Each with the gate that it met. A fork's reused calls met none."""
    records = [record.data for record in journal.store.read(journal.run) if record.kind == "contract"]
    gates = [(record["seq"], Gate(recorded_contract(journal, record))) for record in records]
    for entry in Calls(journal, live=False).entries(("tool",)):
        if entry.get("reused") or entry.get("edited") or (tool := tools.get(entry["name"])) is None:
            continue
        args, cost = journal.unpack(entry["args"]), cost_of(entry) or entry.get("estimate", {})
        if not cost and not entry.get("executed") and isinstance(tool, Tool):
            with contextlib.suppress(Exception):  # the arguments of a refused call may be anything
                cost = tool.estimate(decode(args, may_import=True))
        actor, result = journal.actors(entry["path"])[-1], journal.unpack(entry.get("result"))
        met = [gate for seq, gate in gates if seq < entry.get("intent", entry["seq"])]
        made = max(journal.results.get(entry.get("after") or "", journal.start)["at"], journal.start["at"])
        yield PastCall(journal.run, journal.campaign, actor, tool, entry, args, result, cost, made), met[-1]


def try_contract(chain: LabChain, contract: Contract, journals: Sequence[Journal]) -> Row:
    past: list[tuple[PastCall, Gate]] = []
    every_tool: dict[str, ToolFacts] = {}
    roles: dict[str, str | None] = {}
    warnings = []
    for journal in journals:
        tools = remembered_tools(chain, journal)
        if (agent := _code_of(journal)) is None:
            warnings.append(f"The code of run {journal.run} cannot be loaded, so its tools are taken from the ledger.")
        else:
            tools |= known(Tool, agent)
            roles |= {name: found.role for name, found in known(Agent, agent).items()}
        every_tool |= tools
        past += _past_calls(journal, tools)
    if not warnings:  # with code missing, a tool that was never called would look like a slip
        warnings = check_fit(contract, every_tool, roles)
    then, now, gate, changed = Trial(), Trial(), Gate(contract), []
    for call, met in sorted(past, key=lambda pair: (pair[0].made, pair[0].started)):
        was, would = then.judge(met, call), now.judge(gate, call)
        before, after = ({(verdict.kind, verdict.detail) for verdict in side} for side in (was, would))
        if before != after:
            whys = [verdict.why for verdict in would if (verdict.kind, verdict.detail) not in before]
            whys = whys or [f"no longer: {one.why}" for one in was if (one.kind, one.detail) not in after]
            about = {"run": call.run, "path": call.entry["path"], "tool": call.tool.name, "args": plain(call.args)}
            changed.append({**about, "was": in_words(was), "would": in_words(would), "why": "; ".join(whys)})
    summary = Counter((change["tool"], change["was"], change["would"]) for change in changed)
    return {
        "runs": len(journals),
        "calls": len(past),
        "summary": [
            {"tool": tool, "was": was, "would": would, "calls": n} for (tool, was, would), n in summary.items()
        ],
        "changes": changed,
        "warnings": warnings,
    }
