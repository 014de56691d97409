"""Corrections and preferences: what people's edits teach, and what people have let later runs use.

They are derived from the lab chain, where an approver's edits already are, so no agent can write one.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from labwarden.errors import BadInput, suggest
from labwarden.ledger.records import Fields, Record, timestamp
from labwarden.runtime.effects import reason
from labwarden.runtime.tools import Tool
from labwarden.team import recording
from labwarden.team.space import Args, is_number
from labwarden.team.validation import Data, InvalidFields
from labwarden.trust.edits import schema_problem
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.requests import find_record
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode
from labwarden.values.packing import unpack

REPEATS = 3  # separate edits to one value that make a proposed preference


class Preference(Data):
    id: str
    kind: Literal["correction", "preference"]
    tool: str
    when: Args
    """The arguments that make a call a like case. A preference has none."""
    set: Args = {}
    version: int = 0
    state: Literal["proposed", "accepted", "removed"] = "proposed"
    in_force: Args | None = None
    """What later runs apply: the version last accepted, which a newer proposal does not replace."""
    runs: list[str] = []
    """Where this version was taught. There a correction applies at once."""
    history: list[dict[str, Any]] = []

    @property
    def text(self) -> str:
        when, changes = (", ".join(f"{k}={v}" for k, v in part.items()) for part in (self.when, self.set))
        return f"{self.tool}: use {changes}" + (f" where {when}" if when else "")

    def to_json(self) -> dict[str, Any]:
        return {**self.model_dump(), "text": self.text}

    def advance(self, state: Any, changes: Args, data: Fields, why: str | None) -> None:
        self.version, self.state, self.set, self.runs = self.version + 1, state, changes, []
        self.in_force = {"accepted": changes, "removed": None}.get(state, self.in_force)
        about = {"by": data["by"], "timestamp": timestamp(data["at"]), "why": why}
        self.history.append({"version": self.version, "state": state, "set": changes, **about})


class _Edit(NamedTuple):
    tool: str
    argument: str
    was: Any
    now: Any


def preference_id(tool: str, when: Args, arguments: Sequence[str]) -> str:
    like = {name: float(value) if is_number(value) else value for name, value in when.items()}  # 480 is 480.0
    return recording.fingerprint([tool, like, sorted(arguments)]).partition(":")[2][:8]


def _edits_in(chain: LabChain, decision: Fields) -> tuple[str, list[_Edit]]:
    request = plain(unpack(find_record(chain.store, decision["request"])[0].data, chain.store.blob))
    edit, pairs = plain(decision["edit"]), []
    offer = request["options"][decision["pick"] - 1] if decision.get("pick") else request
    if offer.get("tool"):
        pairs = [(offer["tool"], offer["args"], edit)]
    elif request["type"] == "plan" and isinstance(edit.get("steps"), list):
        steps = {step["id"]: step for step in request["args"]["steps"] if isinstance(step, dict) and "args" in step}
        kept = [(steps[s["id"]], s) for s in edit["steps"] if isinstance(s, dict) and s.get("id") in steps]
        pairs = [(old["tool"], old["args"], new.get("args", {})) for old, new in kept if old["tool"] == new.get("tool")]
    edits = [_Edit(tool, k, old[k], v) for tool, old, new in pairs for k, v in new.items() if old.get(k, v) != v]
    return request["campaign"], edits


class _Learner:
    def __init__(self, chain: LabChain) -> None:
        self.chain = chain
        self.preferences: dict[str, Preference] = {}
        #: By campaign, the entries as they were when its learning was frozen.
        self.frozen: dict[str, dict[str, Preference]] = {}
        self._repeats: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        for record in self._relevant():
            getattr(self, f"_{record.kind}")(record.data)

    def _relevant(self) -> Iterator[Record]:
        for record in self.chain.records:
            is_edit = record.kind == "decision" and record.data.get("edit") and record.data["outcome"] == "approved"
            if is_edit or record.kind in ("preference", "freeze"):
                yield record

    def _entry(self, tool: str, when: Args, changes: Args) -> Preference:
        key = preference_id(tool, when, list(changes))
        preference = self.preferences.pop(key, None)  # the latest taught goes last, and so wins
        self.preferences[key] = preference or Preference(
            id=key, kind="correction" if when else "preference", tool=tool, when=when
        )
        return self.preferences[key]

    def _freeze(self, data: Fields) -> None:
        if data["frozen"]:
            self.frozen.setdefault(data["campaign"], copy.deepcopy(self.preferences))
        else:
            self.frozen.pop(data["campaign"], None)

    def _preference(self, data: Fields) -> None:
        changes = plain(data["set"])
        preference = self._entry(data["tool"], plain(data["when"]), changes)
        preference.advance(data["state"], changes, data, data.get("reason"))
        if data["state"] == "removed":
            self._repeats.pop((preference.id, preference_id(preference.tool, changes, [])), None)
            for snapshot in self.frozen.values():
                snapshot.pop(preference.id, None)

    def _decision(self, data: Fields) -> None:
        campaign, edits = _edits_in(self.chain, data)
        for tool, argument, was, now in () if campaign in self.frozen else edits:
            correction = self._propose(tool, {argument: was}, {argument: now}, data, data.get("reason"))
            correction.runs.append(data["run"])
            seen = self._repeats[preference_id(tool, {}, [argument]), preference_id(tool, {argument: now}, [])]
            seen.add(data["request"])
            if len(seen) >= REPEATS:
                self._propose(tool, {}, {argument: now}, data, f"it was edited to this {len(seen)} times")

    def _propose(self, tool: str, when: Args, changes: Args, data: Fields, why: str | None) -> Preference:
        preference = self._entry(tool, when, changes)
        if preference.set != changes or preference.state == "removed":
            preference.advance("proposed", changes, data, why)
        return preference


def preferences(chain: LabChain) -> list[Preference]:
    return list(_Learner(chain).preferences.values())


def frozen_campaigns(chain: LabChain) -> list[str]:
    return [name for name, on in {r.data["campaign"]: r.data["frozen"] for r in chain.of_kind("freeze")}.items() if on]


def find(chain: LabChain, wanted: str) -> Preference:
    known = preferences(chain)
    matches = [preference for preference in known if wanted and preference.id.startswith(wanted)]
    if len(matches) != 1:
        raise BadInput(
            f"{wanted!r} does not name one correction or preference. {suggest(wanted, [k.id for k in known])}"
        )
    return matches[0]


class Rule(Data):
    """A correction or preference as one run applies it."""

    preference: str
    tool: str
    when: Args
    set: Args


def rules_for(chain: LabChain, run: str, campaign: str) -> list[Rule]:
    """Preferences come first, so that a correction, which is more specific, overrides them."""
    learner, rules = _Learner(chain), []
    for preference in sorted(
        learner.frozen.get(campaign, learner.preferences).values(), key=lambda one: bool(one.when)
    ):
        if changes := preference.set if run in preference.runs else preference.in_force:
            rules.append(Rule(preference=preference.id, tool=preference.tool, when=preference.when, set=changes))
    return rules


async def recall() -> list[Rule]:
    """In an agent: the corrections and preferences that apply to this run now."""
    return await recording.look_up(
        "preferences", {}, lambda c: rules_for(c.session.chain, c.session.journal.run, c.session.journal.campaign)
    )


def apply(rules: Sequence[Rule], tool: Tool[Any], args: Args) -> tuple[Args, list[str]]:
    """The arguments after the rules, and a sentence for each rule that changed or could not change them."""
    adjusted, said = dict(args), []
    for rule in (rule for rule in rules if rule.tool == tool.name):
        try:  # so that "226.85 °C" is a like case of 500 K
            asked, like = tool.read_arguments(args), tool.read_arguments({**args, **rule.when})
            changed = tool.read_arguments({**adjusted, **rule.set})
        except ValueError as error:
            said.append(f"Preference {rule.preference} does not fit {tool.name}, and was left out: {error}")
            continue
        if asked == like and changed != tool.read_arguments(adjusted):
            adjusted |= {name: changed[name] for name in rule.set}
            said.append(
                f"Preference {rule.preference} set " + ", ".join(f"{name}={changed[name]}" for name in rule.set)
            )
    return adjusted, said


async def adjust(tool: Tool[Any], **args: Any) -> Args:
    """In any agent: `await tool(**await team.adjust(tool, ...))` follows the lab's corrections and preferences."""
    adjusted, said = apply(await recall(), tool, args)
    if said:
        reason("; ".join(said))
    return adjusted


def check_fits(chain: LabChain, tool: str, changes: Mapping[str, Any], when: Mapping[str, Any]) -> None:
    """Against the schema that the tool had when a run last called it."""
    pins = {record.data["tool"]: record.data for record in chain.of_kind("pin")}
    if tool not in pins:
        raise BadInput(f"No run in this lab has called a tool {tool!r}. {suggest(tool, pins)}")
    schema, problems = pins[tool]["shape"]["arguments"], {} if changes else {"set": "name at least one argument"}
    for part, given in (("set", changes), ("when", when)):
        for name, value in given.items():
            if name not in schema["properties"]:
                problems[f"{part}.{name}"] = f"there is no such argument. {suggest(name, schema['properties'])}"
            elif problem := schema_problem(plain(encode(value)), schema["properties"][name], schema):
                problems[f"{part}.{name}"] = problem
    if problems:
        raise InvalidFields("The correction", problems)
