"""Checks a fork's edits against its parent and the code, and words them for the fork's start record."""

from __future__ import annotations

import dataclasses
import datetime
import difflib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from labwarden.debug.fork_options import Edits
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Unencodable, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed, only
from labwarden.ledger.kinds.run import AgentNote, ForkEdits, Parent, ReturnNote, StartOptions
from labwarden.runtime.effects.knobs import check_knob, fit_knob, turned_knobs
from labwarden.runtime.models.recorded import latest_turn, prompts_of
from labwarden.runtime.replay.ancestry import lineage
from labwarden.runtime.replay.fork_changes import with_changes
from labwarden.trust.actions import WORLD_CHANGING, field_schemas, field_values
from labwarden.trust.contract import Contract
from labwarden.trust.edits import schema_problem
from labwarden.trust.lab_chain import LabChain
from labwarden.values import units
from labwarden.values.canonical import Json, Row, with_files
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode
from labwarden.values.files import File, Source
from labwarden.values.typed import Typed, read_as, read_like

_INHERITED = ("narrow", "requester")


def _unfit(what: str, error: Exception) -> BadInput:
    return BadInput(f"{what} does not fit: {str(error).rstrip('.')}.".replace("?.", "?") + " Nothing was stored.")


def with_current_files(encoded: Json) -> Json:
    """A file is known by its content, so a fork looks again at each one in its input."""
    return with_files(encoded, lambda file: encode(File(file["path"])))


def shaped_like(recorded: Any, value: object) -> object:
    """Typed JSON, as the kind of value that the agent got before: an array, a tuple, a dataclass and so on."""
    if isinstance(recorded, dict) and isinstance(value, dict):
        for key in value.keys() - recorded.keys():
            if near := difflib.get_close_matches(str(key), map(str, recorded.keys() - value.keys()), 1, 0.75):
                raise ValueError(f"the recorded value has no {key!r}. Did you mean {near[0]!r}?")
        return {key: shaped_like(recorded.get(key), item) for key, item in value.items()}
    if isinstance(recorded, list) and recorded and isinstance(value, list):
        return [shaped_like(recorded[min(n, len(recorded) - 1)], item) for n, item in enumerate(value)]
    if type(value) not in (dict, list, str) or type(recorded) in (dict, list, str):
        return value
    if units.is_quantity(recorded):
        return units.registry().Quantity(units.magnitude(value, str(recorded.units)), recorded.units)
    if hasattr(recorded, "dtype") and isinstance(value, list):
        import numpy

        return numpy.asarray(value)
    if dataclasses.is_dataclass(recorded) or isinstance(recorded, BaseModel | tuple | File | Source | datetime.date):
        try:
            return TypeAdapter(type(recorded)).validate_python(value)
        except ValidationError as error:
            problem = error.errors()[0]
            raise ValueError(": ".join([*map(str, problem["loc"]), problem["msg"]])) from None
    return value


class EditReader:
    def __init__(self, parent: Journal, agent: Agent[..., object], contract: Contract | None, chain: LabChain) -> None:
        self._parent = parent
        self._contract = contract
        self._chain = chain
        self._tools: dict[str, Tool[object]] = known(Tool, agent)
        self._agents: dict[str, Agent[..., object]] = known(Agent, agent)
        self._model_calls = [call for call in parent.calls() if call["type"] == "model"]

    def start_fields(self, edits: Edits) -> StartOptions:
        parent, is_live = self._parent, bool(edits.get("live"))
        assert parent.head is not None
        if is_live:
            self._refuse_doubt()
        pointer: Parent = {
            "run": parent.run,
            "seq": parent.head.seq,
            "hash": parent.head.hash,
            "items": len(parent.items),
        }
        fields: StartOptions = only(parent.start, _INHERITED)
        fields |= {"parent": pointer, "mode": "live" if is_live else "rehearse"}
        changes, models = edits.get("set") or {}, {call["name"] for call in self._model_calls}
        on_models = {name: value for name, value in changes.items() if name.partition(".")[0] in models}
        optional: ForkEdits = {
            **self._with_earlier(self._results(edits, is_live)),
            **self._arguments({name: value for name, value in changes.items() if name not in on_models}),
            **self._knobs(edits.get("knobs") or {}),
            **self._models(edits, on_models),
            "failed": bool(edits.get("failed")),
            "paused": bool(edits.get("paused")),
            "fresh": ["model"] if edits.get("resample") else [],
        }
        fields |= only(optional, (name for name, value in optional.items() if value))
        return fields

    def _refuse_doubt(self) -> None:
        for run in lineage(self._parent):
            for path, begun in run.begun.items():
                if begun.intent and begun.intent.get("effect") in WORLD_CHANGING:
                    raise BadInput(
                        f"{path} of run {run.run} is under way or in doubt, and a live fork could repeat it. "
                        f"Settle it first (labwarden resume {run.run}), or fork without making its calls for real."
                    )

    def _with_earlier(self, results: dict[str, Json]) -> ForkEdits:
        """An edited call is reused like any other. A sub-agent runs again, so its edit is kept, for the same inputs."""
        parent, kept = self._parent, {}
        for path, value in parent.start.get("results", {}).items():
            if path not in results and (note := parent.note(path, AgentNote)):
                results[path] = parent.unpack(value)
                kept[path] = parent.start.get("kept", {}).get(path, note["inputs_hash"])
        return {"results": results, "kept": kept}

    def _results(self, edits: Edits, is_live: bool) -> dict[str, Json]:
        parent, results = self._parent, {}
        for path, value in (edits.get("results") or {}).items():
            entry = parent.recorded(path) or parent.note(path, AgentNote)
            if entry is None:
                paths = [*parent.results, *parent.begun, *(path for path, kind in parent.notes if kind == "agent")]
                raise BadInput(f"Run {parent.run} has no step {path!r}. {suggest(path, paths)}")
            if entry["type"] == "plan" and is_live:
                raise BadInput(f"A live fork asks about {path} again. Edit the plan when you approve it.")
            try:
                results[path] = self._result(entry, value)
            except (ValueError, Unencodable) as error:
                raise _unfit(f"The result for {path}", error) from None
        return results

    def _result(self, entry: Mixed, value: object) -> Json:
        parent, kind = self._parent, entry["type"]
        ended = (parent.note(entry["path"], ReturnNote) or {}) if kind == "agent" else entry
        encoded = parent.unpack(ended.get("result"))
        if kind == "timer" or entry.get("name") == "turn_knob":
            raise ValueError("this step has no result to change. Choose a call, message, reply or answer")
        if kind == "model":
            return _reply(parent.unpack(entry["args"]), read_like(value, None))
        asked = decode(parent.unpack(entry["args"]))
        if kind == "knob":
            return encode(fit_knob(asked["name"], value, asked, self._contract))
        if kind == "question":
            value = self._answer(entry, asked, value)
        tool = self._tools.get(entry["name"]) if kind == "tool" else None
        definition = self._agents.get(entry["agent"]) if kind == "agent" else tool
        if isinstance(value, Typed):
            declared = definition and definition.signature.result_schema
            value = read_as(value, declared) if declared else read_like(value, plain(encoded))
        read = definition.signature.read_result(value) if definition else value
        read = shaped_like(decode(encoded, may_import=True), read)
        if isinstance(definition, Tool) and definition.check is not None:
            _run_check(definition, read)
        return encode(read)

    def _answer(self, entry: Mixed, asked: Row, value: object) -> object:
        requests = (request for run in lineage(self._parent) for request in run.requests.values())
        schema = next((r.get("value_schema") for r in requests if r["inputs_hash"] == entry["inputs_hash"]), None)
        if (choices := plain(encode(asked.get("choices")))) or schema:
            value = read_as(value, {"enum": choices} if choices else schema)
        given = plain(encode(value))
        if choices and given not in choices:
            raise ValueError(f"{given!r} is not one of the choices. {suggest(str(given), map(str, choices))}")
        if schema and (problem := schema_problem(given, schema)):
            raise ValueError(problem)
        return units.magnitude(value, schema["unit"]) if schema and "unit" in schema else value

    def _arguments(self, given: Mapping[str, object]) -> ForkEdits:
        changes = with_current_files(self._parent.start.get("set", {}))
        newly_set = {name for name, values in changes.items() if values != self._parent.start["set"][name]}
        for name, value in given.items():
            tool = max((t for t in self._tools.values() if name.startswith(f"{t.name}.")), key=_length, default=None)
            if tool is None or field_schemas(tool.schema, field := name[len(tool.name) + 1 :]) is None:
                near = [tool] if tool else self._tools.values()
                choices = [f"{one.name}.{argument}" for one in near for argument in one.signature.names]
                raise BadInput(f"There is no tool argument {name!r}. {suggest(name, choices)}")
            try:
                changes.setdefault(tool.name, {})[field] = self._argument(tool, field, value)
            except (ValueError, Unencodable) as error:
                raise _unfit(f"{name}={value!r}", error) from None
            newly_set.add(tool.name)
        return {"set": changes, "newly_set": sorted(newly_set)}

    def _argument(self, tool: Tool[object], field: str, value: object) -> Json:
        shapes = field_schemas(tool.schema, field) or [{}]
        if isinstance(value, Typed):
            value = read_as(value, shapes[0], tool.schema) if shapes[0] else read_like(value, self._had(tool, field))
        calls = (call for call in self._parent.results.values() if call["type"] == "tool" and call.get("executed"))
        if example := next((call for call in calls if call["name"] == tool.name), None):
            values = decode(self._parent.unpack(example["args"]), may_import=True)
            values = {name: item for name, item in values.items() if name in tool.signature.names}
            read = tool.read_arguments(with_changes(values, {field: value}))
            return encode(read.get(field, value))
        if problem := schema_problem(plain(encode(value)), shapes[0], tool.schema):
            raise ValueError(problem)
        return encode(value)

    def _had(self, tool: Tool[object], field: str) -> object:
        """What the parent gave for an argument, which shows its type where none is declared."""
        calls = (call for call in self._parent.results.values() if call["name"] == tool.name)
        given = (field_values(self._parent.plain(call["args"]), field.split(".")) for call in calls)
        return next(next(given, iter(())), None)

    def _knobs(self, given: Mapping[str, object]) -> ForkEdits:
        """A person's last settings hold in the fork too. An overseer makes its own again."""
        parent, chain = self._parent, self._chain
        settings = turned_knobs(parent, chain).items()
        knobs = {name: setting["value"] for name, setting in settings if setting.get("via") != "agent"}
        knobs |= {
            name: check_knob(name, value, parent, self._contract, chain, self._tools) for name, value in given.items()
        }
        return {"knobs": knobs, "turned": sorted(given)}

    def _models(self, edits: Edits, set_on_models: Mapping[str, object]) -> ForkEdits:
        given: dict[str, Row] = {}
        prompts: dict[str, str] = {}
        for field, chosen in (("model", edits.get("model")), ("instructions", edits.get("prompt"))):
            for who, text in ({"*": chosen} if isinstance(chosen, str) else chosen or {}).items():
                if field == "instructions" and "/" in who:
                    prompts[who] = text
                else:
                    given.setdefault(who, {})[field] = text
        for name, value in set_on_models.items():
            who, _, field = name.partition(".")
            read = read_like(value, "" if field in ("model", "instructions") else 0.0)
            given[who] = with_changes({"settings": {}, **given.get(who, {})}, {field: read})
        if given and not self._model_calls:
            raise BadInput(f"Run {self._parent.run} called no model, so it has no model or prompt to change.")
        models, names = dict(self._parent.start.get("models", {})), {"*"}
        names |= {call[field] for call in self._model_calls for field in ("agent", "name")}
        for who, changes in given.items():
            from labwarden.runtime.models.call import check_changes
            from labwarden.runtime.models.model import check_name

            if who not in names:
                raise BadInput(f"No agent {who!r} called a model in run {self._parent.run}. {suggest(who, names)}")
            try:
                models[who] = models.get(who, {}) | encode(check_changes(changes))
            except (ValueError, Unencodable) as error:
                raise _unfit("The change of model", error) from None
            # A model on one's own server needs no provider in its name.
            if "model" in changes and all(":" in call["version"] for call in self._model_calls):
                check_name(changes["model"], None)
        return {"models": models, "new_models": sorted(given), "new_prompts": self._reword(prompts, models)}

    def _reword(self, prompts: Mapping[str, str], models: dict[str, Row]) -> dict[str, list[str]]:
        """Adds each to `models`, by the words that the agent's code gives. Returns those words, by agent."""
        calls, changed = {call["path"]: call for call in self._model_calls}, dict[str, list[str]]()
        for path, text in prompts.items():
            if path not in calls:
                raise BadInput(f"Run {self._parent.run} has no model call {path!r}. {suggest(path, calls)}")
            sent, agent = prompts_of(latest_turn(self._parent, calls[path]))[-1:], calls[path]["agent"]
            if not (sent and isinstance(sent[0], str)):
                raise BadInput(f"{path} added no text prompt to its conversation. Edit the step that it answers.")
            if not (isinstance(text, str) and text.strip()):
                raise BadInput(f"The prompt for {path} is empty, or is not text. Write what the model is to be asked.")
            earlier = decode(models.get(agent, {}).get("prompts", {}))
            own = next((old for old, new in earlier.items() if new == sent[0]), sent[0])
            models[agent] = models.get(agent, {}) | {"prompts": encode(earlier | {own: str(text)})}
            changed.setdefault(agent, []).append(own)
        return changed


def _reply(request: Row, value: object) -> Json:
    """A model's reply is text, the structured output that was asked for, or `{"text", "tool_calls"}`."""
    from labwarden.runtime.models.call import Reply

    offered = [tool["name"] for tool in plain(request.get("tools", []))]
    calls = Reply.from_record(value).tool_calls
    for name in (call["name"] for call in calls):
        if name not in offered:
            raise ValueError(f"the model was offered no tool {name!r}. {suggest(str(name), offered)}")
    if (schema := plain(request.get("output"))) and not calls:
        try:
            given = json.loads(value) if isinstance(value, str) else plain(encode(value))
        except ValueError:
            given = value
        is_wrapped = schema.get("required") == ["response"] and not (isinstance(given, dict) and "response" in given)
        if problem := schema_problem({"response": given} if is_wrapped else given, schema):
            raise ValueError(problem)
        return encode(json.dumps(given, ensure_ascii=False))
    return encode(value)


def _length(tool: Tool[object]) -> int:
    return len(tool.name)


def _run_check(tool: Tool[object], value: object) -> None:
    assert tool.check is not None
    try:
        passes = tool.check(value)
    except Exception as error:
        raise ValueError(f"the check of {tool.name} raises {error!r}") from None
    if not passes:
        raise ValueError(f"it fails the check of {tool.name}")
