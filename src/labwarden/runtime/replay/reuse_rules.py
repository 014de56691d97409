"""Whether one of a parent's results still answers a fork's call, and if not, why."""

from __future__ import annotations

from collections.abc import Container
from functools import cached_property
from typing import Protocol

from labwarden.define.tools import Tool
from labwarden.errors import Refused, Unencodable
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.ancestry import identity, lineage
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.fork_changes import model_names, with_changes
from labwarden.values.canonical import digest, tagged
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode


class Reuse(Protocol):
    """Who says which of a parent's results a fork takes over."""

    def objection(self, call: Call, entry: ResultRecord, usual: ReuseRules) -> str | None: ...


class ReuseRules:
    """`turned` names the knobs that have been turned since the fork began."""

    def __init__(self, journal: Journal, parent: Journal, permissions: Permissions, turned: Container[str]) -> None:
        self._parent, self._permissions, self._turned_since = parent, permissions, turned
        start = self._start = journal.start
        self._is_live = start.get("mode") == "live"
        self._fresh = start.get("fresh", ())
        self._undone = set(start.get("undone", ()))
        self._turned = start.get("turned", ())
        self._has_new_limits = any(name.startswith("limit.") for name in self._turned)

    def objection(self, call: Call, entry: ResultRecord) -> str | None:
        """None if the entry, whose inputs are the call's, may be taken over."""
        if entry["status"] in ("refused", "cancelled"):
            return f"the parent's call was {entry['status']}"
        if call.kind in self._fresh:
            return "it is asked for afresh"
        if isinstance(call, ToolCall):
            return self._tool_objection(call, entry)
        if call.kind == "knob":
            return self._knob_objection(call, entry)
        if call.kind == "plan" and self._is_live:
            return "approvals never carry over"
        return "citations are checked again" if call.kind == "citation" else None

    def _knob_objection(self, call: Call, entry: ResultRecord) -> str | None:
        if call.name == "turn_knob" or str(entry.get("set_by")).startswith("agent:"):
            return "the overseer may turn the knob differently"
        name = call.args["name"]
        return "the knob is set in this fork" if name in self._turned or name in self._turned_since else None

    def _tool_objection(self, call: ToolCall, entry: ResultRecord) -> str | None:
        tool = call.tool
        if call.options:
            tool = next((option.tool for option, _ in call.options if option.tool.name == entry["name"]), tool)
        if self._is_live and entry.get("rehearsed"):
            return "the parent only rehearsed it"
        if self._is_live and self._alarming and identity(entry) in self._alarming:
            return "its result stopped the parent, and nobody let that run go on"
        if self._undone and identity(entry) in self._undone:
            return "it has been undone"
        if self._start.get("failed"):
            if entry["status"] != "ok":
                return "it failed in the parent"
        elif not entry.get("edited"):
            if tool.version != entry["version"]:
                return "the tool's version changed"
            if call.kind == "model" and set(model_names(call)) & set(self._start.get("new_models", ())):
                return "the fork changes its model or prompt"
            if (prompts := self._start.get("new_prompts", {}).get(call.actor.name)) and call.has_prompt(prompts):
                return "the fork changes a prompt in its conversation"
            if tool.name in self._start.get("newly_set", ()) and self._set_changes(tool, entry):
                return "--set changes its arguments"
        if entry.get("files"):
            for file in map(decode, tagged(self._parent.unpack(entry["result"]), "file")):
                if (state := file.state()) != "intact":
                    return f"its output {file} is {state}"
        return self._gate_objection(call, tool, entry)

    def _gate_objection(self, call: ToolCall, tool: Tool[object], entry: ResultRecord) -> str | None:
        gate = self._permissions.gate
        is_new_contract = gate.digest and entry.get("contract") != gate.digest[7:23]
        if call.kind == "tool" and (self._has_new_limits or is_new_contract):
            try:
                gate.policy(tool, call.actor).check(self._arguments(entry))
            except Refused:
                return "the contract now refuses it"
        return None

    def _arguments(self, entry: ResultRecord) -> dict[str, object]:
        values: dict[str, object] = decode(self._parent.unpack(entry["args"]), may_import=True)
        return values

    def _set_changes(self, tool: Tool[object], entry: ResultRecord) -> bool:
        changes = decode(self._start["set"][tool.name], may_import=True)
        try:
            changed = encode(tool.read_arguments(with_changes(self._arguments(entry), changes)))
        except (ValueError, Unencodable):
            return True
        return bool(digest(changed) != entry["inputs_hash"])

    @cached_property
    def _alarming(self) -> set[str]:
        """Results that paused or aborted a run. Taking one over would step round the rule."""
        found = set()
        for journal in lineage(self._parent):
            paths = [notice.get("path") for notice in journal.notices if notice.get("do", "").startswith("abort")]
            paths += [
                request["path"]
                for request_id, request in journal.requests.items()
                if request["type"] == "pause"
                and not (request_id in journal.closed and journal.closed[request_id]["outcome"] == "approved")
            ]
            found |= {identity(journal.results[path]) for path in paths if path in journal.results}
        return found
