"""Corrections and preferences: what people's edits teach, and what people have let later runs use.

They are derived from the lab chain, where an approver's edits already are, so no agent can write one.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from labwarden.errors import BadInput, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import DecisionRecord, FreezeRecord, PinRecord, PreferenceRecord
from labwarden.ledger.reading import find_request
from labwarden.ledger.records import timestamp
from labwarden.team import recording
from labwarden.team.plans import notes_of
from labwarden.team.space import Args, is_number
from labwarden.team.validation import Data, InvalidFields
from labwarden.trust.edits import schema_problem
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode
from labwarden.values.packing import unpack
from labwarden.values.typed import read_as

REPEATS = 3  # separate edits to one value that make a proposed preference

State = Literal["proposed", "accepted", "removed"]


class Preference(Data):
    id: str
    kind: Literal["correction", "preference"]
    tool: str
    when: Args
    """The arguments that make a call a like case. A preference has none."""
    set: Args = {}
    version: int = 0
    state: State = "proposed"
    in_force: Args | None = None
    """What later runs apply: the version last accepted, which a newer proposal does not replace."""
    runs: list[str] = []
    """Where this version was taught. There a correction applies at once."""
    history: list[dict[str, Any]] = []

    @property
    def text(self) -> str:
        return f"{self.tool}: use {_pairs(self.set)}" + (f" where {_pairs(self.when)}" if self.when else "")

    def to_json(self) -> Row:
        return {**self.model_dump(), "text": self.text}

    def withdraw(self, data: PreferenceRecord) -> None:
        """Drop one version: a proposal if it was `declined`, or else the one in force."""
        changes = plain(data["set"])
        if data["state"] == "declined":
            if (self.state, self.set) == ("proposed", changes):
                kept = self.in_force
                self.advance("accepted" if kept else "removed", kept or changes, data, data.get("reason"))
        elif self.in_force == changes:
            self.advance("removed", changes, data, data.get("reason"))

    def advance(self, state: State, changes: Args, data: PreferenceRecord | DecisionRecord, why: str | None) -> None:
        self.version, self.state, self.set, self.runs = self.version + 1, state, changes, []
        self.in_force = {"accepted": changes, "removed": None}.get(state, self.in_force)
        about = {"by": data["by"], "timestamp": timestamp(data["at"]), "why": why}
        self.history.append({"version": self.version, "state": state, "set": changes, **about})


def _pairs(args: Args) -> str:
    return ", ".join(f"{name}={value}" for name, value in args.items())


def _still_in_force(entry: Preference, frozen: Mapping[str, Args]) -> list[str]:
    older = [f"{_pairs(entry.in_force)} is in force"] if entry.in_force and entry.in_force != entry.set else []
    return older + [f"{_pairs(changes)} is in force in the frozen campaign {name}" for name, changes in frozen.items()]


class _Edit(NamedTuple):
    tool: str
    argument: str
    was: Json
    now: Json


def preference_id(tool: str, when: Args, arguments: Sequence[str]) -> str:
    like = {name: float(value) if is_number(value) else value for name, value in when.items()}  # 480 is 480.0
    return recording.fingerprint([tool, like, sorted(arguments)]).partition(":")[2][:8]


def _was_taken(chain: LabChain, request: Row, edit: Row) -> bool:
    """A plan's edit is checked as it is typed. Under the first release, only the run's Critic could say no."""
    details, shown = request.get("details"), request["args"]
    if not isinstance(details, dict) or "critique" not in details or "editable" in details:
        return True
    if edit.get("version", shown["version"]) != shown["version"]:
        return False
    edited = (shown["name"], shown["version"] + 1)
    said = notes_of(Journal.load(chain.store, request["chain"]), "critique")
    findings = (found for one in said if (one["name"], one["version"]) == edited for found in one["findings"])
    return not any(found["blocking"] and found["step"] for found in findings)


def _edits_in(chain: LabChain, decision: DecisionRecord) -> tuple[str, list[_Edit]]:
    request = plain(unpack(find_request(chain.store, decision["request"])[0].data, chain.store.blob))
    edit, pairs = plain(decision["edit"]), []
    offer = request["options"][decision["pick"] - 1] if decision.get("pick") else request
    if offer.get("tool"):
        pairs = [(offer["tool"], offer["args"], edit)]
    elif request["type"] == "plan" and isinstance(edit.get("steps"), list) and _was_taken(chain, request, edit):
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
        for data in (record.data for record in chain.records):
            if data["kind"] == "preference":
                self._preference(data)
            elif data["kind"] == "freeze":
                self._freeze(data)
            elif data["kind"] == "decision" and data.get("edit") and data["outcome"] == "approved":
                self._decision(data)

    def _entry(self, tool: str, when: Args, changes: Args) -> Preference:
        key = preference_id(tool, when, list(changes))
        preference = self.preferences.pop(key, None)  # the latest taught goes last, and so wins
        self.preferences[key] = preference or Preference(
            id=key, kind="correction" if when else "preference", tool=tool, when=when
        )
        return self.preferences[key]

    def _freeze(self, data: FreezeRecord) -> None:
        if data["frozen"]:
            self.frozen.setdefault(data["campaign"], copy.deepcopy(self.preferences))
        else:
            self.frozen.pop(data["campaign"], None)

    def _preference(self, data: PreferenceRecord) -> None:
        changes, state = plain(data["set"]), data["state"]
        key = preference_id(data["tool"], plain(data["when"]), list(changes))
        if state != "accepted":
            self._repeats.pop((key, preference_id(data["tool"], changes, [])), None)
        if state in ("declined", "withdrawn"):
            for entries in (self.preferences, *self.frozen.values()):
                if key in entries:
                    entries[key].withdraw(data)
            return
        entry = self._entry(data["tool"], plain(data["when"]), changes)
        entry.advance("accepted" if state == "accepted" else "removed", changes, data, data.get("reason"))
        for snapshot in self.frozen.values() if state == "removed" else ():  # the first release removed every version
            snapshot.pop(key, None)

    def describe(self, entry: Preference) -> Row:
        """With, by frozen campaign, the other version that it keeps in force."""
        kept = {
            campaign: entries[entry.id].in_force for campaign, entries in self.frozen.items() if entry.id in entries
        }
        frozen = {campaign: changes for campaign, changes in kept.items() if changes and changes != entry.in_force}
        return {**entry.to_json(), "frozen": frozen, "notes": _still_in_force(entry, frozen)}

    def _decision(self, data: DecisionRecord) -> None:
        campaign, edits = _edits_in(self.chain, data)
        for tool, argument, was, now in () if campaign in self.frozen else edits:
            correction = self._propose(tool, {argument: was}, {argument: now}, data, data.get("reason"))
            correction.runs.append(data["run"])
            seen = self._repeats[preference_id(tool, {}, [argument]), preference_id(tool, {argument: now}, [])]
            seen.add(data["request"])
            if len(seen) >= REPEATS:
                self._propose(tool, {}, {argument: now}, data, f"it was edited to this {len(seen)} times")

    def _propose(self, tool: str, when: Args, changes: Args, data: DecisionRecord, why: str | None) -> Preference:
        preference = self._entry(tool, when, changes)
        if preference.set != changes or preference.state == "removed":
            preference.advance("proposed", changes, data, why)
        return preference


def preferences(chain: LabChain) -> list[Preference]:
    return list(_Learner(chain).preferences.values())


def described(chain: LabChain) -> list[Row]:
    learner = _Learner(chain)
    return [learner.describe(entry) for entry in learner.preferences.values()]


def frozen_campaigns(chain: LabChain) -> list[str]:
    return [name for name, on in {r["campaign"]: r["frozen"] for r in chain.of_kind(FreezeRecord)}.items() if on]


def find(chain: LabChain, wanted: str) -> Row:
    known = described(chain)
    matches = [entry for entry in known if wanted and entry["id"].startswith(wanted)]
    if len(matches) != 1:
        ids = [entry["id"] for entry in known]
        raise BadInput(f"{wanted!r} does not name one correction or preference. {suggest(wanted, ids)}")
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


def read_correction(
    chain: LabChain, tool: str, changes: Mapping[str, object], when: Mapping[str, object]
) -> list[Args]:
    """Both, by the schema that the tool had when a run last called it."""
    pins = {record["tool"]: record for record in chain.of_kind(PinRecord)}
    if tool not in pins:
        raise BadInput(f"No run in this lab has called a tool {tool!r}. {suggest(tool, pins)}")
    schema, problems = pins[tool]["shape"]["arguments"], {} if changes else {"set": "name at least one argument"}
    parts = {"set": dict(changes), "when": dict(when)}
    for part, given in parts.items():
        for name in given:
            try:
                if name not in schema["properties"]:
                    raise ValueError(f"there is no such argument. {suggest(name, schema['properties'])}")
                given[name] = read_as(given[name], schema["properties"][name], schema)
                if problem := schema_problem(plain(encode(given[name])), schema["properties"][name], schema):
                    raise ValueError(problem)
            except ValueError as error:
                problems[f"{part}.{name}"] = str(error)
    if problems:
        raise InvalidFields("The correction", problems)
    return list(parts.values())
