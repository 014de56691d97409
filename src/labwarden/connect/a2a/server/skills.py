"""A published agent, and how the parts of a message become its arguments."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType

from a2a.types import Message, Part
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError

from labwarden.connect.a2a import Incoming, Reply, parts
from labwarden.connect.a2a.server.settings import Settings, Skill
from labwarden.define import loading
from labwarden.define.agents import Agent
from labwarden.errors import BadInput, suggest
from labwarden.ledger.kinds.parts import AgentSource
from labwarden.trust.actions import Schema, field_schemas
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode_loosely
from labwarden.values.files import File
from labwarden.values.typed import referred

_PATH_FORMATS = ("path", "file-path", "directory-path")


def _is_path(shape: Schema) -> bool:
    return shape.get("format") in _PATH_FORMATS


def _paths_named(value: Json, shape: object, root: Schema) -> Iterator[str]:
    """Text that any reading of the schema would take as a path."""
    if not isinstance(shape, dict):
        return
    if isinstance(value, str) and _is_path(shape):
        yield value
    if "$ref" in shape:
        yield from _paths_named(value, referred(shape, root), root)
    for other in (other for key in ("anyOf", "oneOf", "allOf") for other in shape.get(key, ())):
        yield from _paths_named(value, other, root)
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _paths_named(key, shape.get("propertyNames"), root)
            yield from _paths_named(item, shape.get("properties", {}).get(key, shape.get("additionalProperties")), root)
    elif isinstance(value, list):
        leading = shape.get("prefixItems", [])
        for number, item in enumerate(value):
            yield from _paths_named(item, leading[number] if number < len(leading) else shape.get("items"), root)


def refuse_paths(value: Json, schema: Schema) -> None:
    """A caller must not be able to make an agent read this machine's files."""
    for path in _paths_named(value, schema, schema):
        raise InvalidParamsError(f"{path!r:.80} would name a file on the server. Send the content as a file part.")


@dataclass
class Given:
    """What a message gives for an agent's arguments. Files are not yet on the disk."""

    values: Row
    files: dict[str, list[Part]] = field(default_factory=dict)


class Published:
    def __init__(self, agent: Agent[..., object], source: AgentSource, declared: Skill) -> None:
        self.agent = agent
        self.name = agent.name
        self.source = source
        self.declared = declared
        self.description = inspect.getdoc(agent.function) or f"The agent {agent.name}."
        whole = agent.signature.schema
        shapes = whole.get("properties", {})
        self.told = [name for name, shape in shapes.items() if shape.get("$ref", "").endswith(f"/{Incoming.__name__}")]
        self.schema: Schema = {
            **whole,
            "properties": {name: shape for name, shape in shapes.items() if name not in self.told},
            "required": [name for name in whole["required"] if name not in self.told],
        }
        for name, parameter in agent.signature.python.parameters.items():
            if name in self.schema["properties"] and parameter.default is not parameter.empty:
                default = parts.without_paths(encode_loosely(parameter.default))
                self.schema["properties"][name] = {**shapes[name], "default": plain(default)}
        self.result_schema = agent.signature.result_schema
        if Reply.__name__ in self.result_schema.get("$defs", ()):  # it goes out as text
            self.result_schema = {}
        self._file_lists = [name for name in shapes if any(_is_path(s.get("items", {})) for s in self._shapes(name))]
        self._files = [name for name in shapes if name in self._file_lists or any(map(_is_path, self._shapes(name)))]
        self.input_modes = [parts.TEXT, parts.JSON, *(declared.accepts if self._files else ())]
        returned = self.result_schema.get("type")
        self.output_modes = [parts.TEXT] if returned == "string" else [parts.JSON, parts.TEXT]
        if '"path"' in json.dumps(self.result_schema):
            self.output_modes = [parts.JSON, "*/*"]

    def _shapes(self, name: str) -> list[Schema]:
        return field_schemas(self.agent.signature.schema, name) or []

    def read(self, message: Message) -> Given:
        given, texts = Given({}), []
        for part in message.parts:
            parts.check_content(part)
            kind = parts.kind_of(part)
            if kind == "text":
                texts.append(part.text)
            elif kind == "data":
                self._take_data(given, parts.read_data(part))
        for part in message.parts:
            if parts.kind_of(part) in ("raw", "url"):
                self._take_file(given, part)
        if texts:
            self._take_text(given, "\n".join(texts))
        refuse_paths(given.values, self.schema)
        return given

    def _open(self, given: Given) -> list[str]:
        """Arguments that have no value yet, required ones first."""
        names = [name for name in self.schema["properties"] if name not in given.values and name not in given.files]
        return sorted(names, key=lambda name: name not in self.schema["required"])

    def _take_data(self, given: Given, data: Json) -> None:
        if not isinstance(data, dict):
            example = ", ".join(f'"{name}": ...' for name in self.schema["properties"])
            raise InvalidParamsError(f"A data part names the arguments of {self.name}, as in {{{example}}}.")
        for name in data.keys() & {*given.values, *self.told}:
            raise InvalidParamsError(f"The argument {name!r} is given twice, or is not the caller's to give.")
        given.values |= data

    def _take_file(self, given: Given, part: Part) -> None:
        media_type = parts.media_type_of(part)
        if parts.kind_of(part) == "url":
            raise ContentTypeNotSupportedError("This server fetches no addresses. Send the file's bytes as `raw`.")
        if not self._files or not parts.is_among(media_type, self.declared.accepts):
            takes = f"files of the types {', '.join(self.declared.accepts)}" if self._files else "no files"
            raise ContentTypeNotSupportedError(f"{self.name} takes {takes}, and this one is {media_type}.")
        free = [name for name in self._open(given) if name in self._files]
        free += [name for name in self._file_lists if name in given.files]
        stem = Path(parts.safe_name(part.filename)).stem
        name = parts.ours(part).get("argument") or (stem if stem in free else next(iter(free), None))
        if name not in free:
            raise InvalidParamsError(f"{self.name} has no argument left for the file {part.filename!r}. Send fewer.")
        given.files.setdefault(name, []).append(part)

    def _take_text(self, given: Given, text: str) -> None:
        """Text that fills no argument stays in the task's history, as a remark."""
        try:
            data = json.loads(text, parse_constant=str)
        except (ValueError, RecursionError):
            data = text
        free = [name for name in self._open(given) if name not in self._files]
        wordy = [name for name in free if any(shape.get("type", "string") == "string" for shape in self._shapes(name))]
        needed = [name for name in free if name in self.schema["required"]]
        if isinstance(data, dict) and self._open(given) and (data.keys() <= set(self._open(given)) or not wordy):
            self._take_data(given, data)
        elif wordy and (wordy[0] in needed or not (given.values or needed)):
            given.values[wordy[0]] = text
        elif len(needed) == 1:
            given.values[needed[0]] = data

    def arguments(self, given: Given, incoming: Incoming, folder: Path) -> dict[str, object]:
        """Files are named where `store_files` will put them, so that a refused message leaves nothing behind."""
        values = given.values | dict.fromkeys(self.told, incoming)
        for name, sent in given.files.items():
            files = [
                File.recorded(
                    str(parts.place_for(folder, part)), f"sha256:{hashlib.sha256(part.raw).hexdigest()}", len(part.raw)
                )
                for part in sent
            ]
            values[name] = files if name in self._file_lists else files[0]
        return values


def store_files(given: Given, folder: Path) -> None:
    for part in (part for sent in given.files.values() for part in sent):
        parts.save(folder, part)


def publish(target: str, settings: Settings) -> tuple[ModuleType, dict[str, Published]]:
    """The module of `FILE.py` or `FILE.py:AGENT`, and the agents that it serves."""
    where, _, only = target.rpartition(":") if ":" in target else (target, "", "")
    module = loading.load_module(where)
    held = loading.agents_in(module)
    names: Iterable[str] = [only] if only else settings.skills or [n for n, a in held.items() if a.name[0] != "_"]
    found = {}
    for name in [*names, *settings.skills]:
        if name not in held:
            raise BadInput(f"{where} has no agent {name!r}. {suggest(name, held)}")
    for name in names:
        source = loading.locate(held[name], f"{where}:{held[name].name}")
        found[held[name].name] = Published(held[name], source, settings.skills.get(name, Skill()))
    if not found:
        raise BadInput(f"{where} has no agent to serve. Mark an async function with @lw.agent.")
    return module, found


def choose(skills: Mapping[str, Published], named: object, message: Message) -> Published:
    """The skill that the message names, or else the only one whose arguments it gives."""
    if named is not None:
        if not isinstance(named, str) or named not in skills:
            raise InvalidParamsError(f"There is no skill {named!r}. {suggest(str(named), skills)}")
        return skills[named]
    fitting = [skill for skill in skills.values() if len(skills) == 1 or _fits(skill, message)]
    if len(fitting) != 1:
        raise InvalidParamsError(f'Name a skill in the metadata, as in {{"skill": "NAME"}}. {suggest("", skills)}')
    return fitting[0]


def _fits(skill: Published, message: Message) -> bool:
    try:
        given = skill.read(message)
    except (InvalidParamsError, ContentTypeNotSupportedError):
        return False
    return set(skill.schema["required"]) <= {*given.values, *given.files} <= skill.schema["properties"].keys()
