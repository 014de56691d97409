"""Where in a run an agent's code is, and a call that it has made."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from labwarden.define.agents import Agent
from labwarden.define.caller import active_scope, current_caller
from labwarden.define.foreign import describe_edit
from labwarden.define.tools import Option, Tool
from labwarden.define.unawaited import Unawaited
from labwarden.errors import Refused, ToolFailed, Unencodable
from labwarden.ledger.journal import Actor, Journal
from labwarden.ledger.kinds.parts import Basis, Cost, Mixed, only
from labwarden.ledger.kinds.run import (
    CallExtras,
    CallFields,
    CallRecord,
    IntentRecord,
    Note,
    OutcomeFields,
    ResultRecord,
)
from labwarden.ledger.recorder import Recorder
from labwarden.ledger.store import Store
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.delegation import delegate
from labwarden.runtime.replay.loop import AgentLoop
from labwarden.runtime.replay.mailboxes import Mailboxes
from labwarden.runtime.replay.matching import asked_in, asks_the_same
from labwarden.runtime.replay.turns import Turn
from labwarden.runtime.requests import Requests
from labwarden.runtime.steering import Steering
from labwarden.runtime.waits import Waits
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import Amounts
from labwarden.trust.escalation import Alarm
from labwarden.trust.gate import Gate, Policy
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.secrets import Redactor
from labwarden.trust.verdict import Subject
from labwarden.values.canonical import LEAVES, Json, digest, digest_and_size, tagged, with_files
from labwarden.values.classes import fix_name
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode, encode_loosely
from labwarden.values.files import File
from labwarden.values.packing import LARGE

R = TypeVar("R")


class SessionView(Protocol):
    """What agents' code and effects may use of their session. How it is driven is not theirs to know."""

    journal: Journal
    chain: LabChain
    store: Store
    recorder: Recorder
    redact: Redactor
    loop: AgentLoop
    waits: Waits
    lifecycle: Lifecycle
    permissions: Permissions
    #: The permissions, as the Critic's source names them. That source gives its version, so it cannot change.
    warden: Permissions
    requests: Requests
    steering: Steering
    mailboxes: Mailboxes
    #: The path of the result that agents were last given.
    last_delivered: str | None
    perform_tool: Callable[[ToolCall], Awaitable[OutcomeFields]]

    def success(self, encoded: Json) -> OutcomeFields: ...

    def submit(self, call: Call) -> None: ...

    def note(self, fields: Note, size: int = ...) -> None: ...


@dataclass(frozen=True)
class Edit:
    """A person changed the arguments of one of the agent's calls."""

    path: str
    tool: str
    changes: dict[str, Json]
    by: list[str]
    reason: str | None


fix_name(Edit, "labwarden.runtime.scope:Edit")


class Scope:
    """One call of one agent."""

    __slots__ = ("_counts", "actor", "edits", "label", "path", "reason", "session", "turn")

    def __init__(self, session: SessionView, path: str, actor: Actor, parent: Scope | None = None) -> None:
        self.session = session
        self.path = path
        self.actor = actor
        self.label: str | None = parent.label if parent else None
        #: The path of the agent's latest `lw.reason`.
        self.reason: str | None = None
        self.edits: list[Edit] = []
        #: Set once a model has replied to this agent.
        self.turn: Turn | None = None
        self._counts: dict[str, int] = {}

    def next_path(self, name: str) -> str:
        number = self._counts.get(name, 0)
        self._counts[name] = number + 1
        return f"{self.path}/{name}#{number}"

    def child(self, actor: Actor) -> Scope:
        return Scope(self.session, self.next_path(actor.name), actor, self)

    def call_tool(
        self, tool: Tool[R], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Coroutine[object, None, R]:
        self.session.loop.check_loaded()
        return ToolCall(self, tool, args, kwargs).wait()

    def call_agent(
        self, agent: Agent[..., R], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Coroutine[object, None, R]:
        self.session.loop.check_loaded()
        return Unawaited(delegate(self.child(agent.actor(self.actor)), agent, args, kwargs), agent.name)

    def note(self, note: Note, path: str | None = None, size: int = LARGE + 1) -> str:
        """Record it as this agent's, at a path of its own unless one is given."""
        path = path or self.next_path(note["type"])
        placed: Json = {"path": path, "type": note["type"], "agent": self.actor.name, **note}
        self.session.note(placed, size)
        return path


def current_scope(what: str) -> Scope:
    scope = current_caller(what)
    assert isinstance(scope, Scope)
    scope.session.loop.check_loaded()
    return scope


def scope_if_any() -> Scope | None:
    return scope if isinstance(scope := active_scope.get(), Scope) else None


class Call:
    """One effect. `perform` does it live and returns the fields of its result; replay never calls it."""

    def __init__(
        self,
        scope: Scope,
        kind: str,
        name: str,
        args: Json,
        perform: Callable[[Self], Awaitable[OutcomeFields | None]],
    ) -> None:
        self.scope = scope
        self.session = scope.session
        self.actor = scope.actor
        self.kind = kind
        self.name = name
        self.path = scope.next_path(name)
        self.perform: Callable[[Any], Awaitable[OutcomeFields | None]] = perform
        self.set_args(args)
        #: The digest of what the agent asked for. An edit changes `inputs_hash`, but never this.
        self.asked = self.inputs_hash
        #: More fields for its records.
        self.extra: CallExtras = {"after": self.session.last_delivered}
        if scope.reason:
            self.extra["why"] = scope.reason
        self.abandoned = False
        self.executing = False
        self.future: asyncio.Future[ResultRecord] | None = None
        self.interrupt: Callable[[], object] | None = None

    @property
    def label(self) -> str | None:
        return self.scope.label

    @property
    def intent(self) -> IntentRecord | None:
        """The record of the attempt that has begun and has no outcome yet."""
        begun = self.session.journal.begun.get(self.path)
        return begun.intent if begun else None

    def set_args(self, args: Json) -> None:
        self.args = self.session.redact(args)
        self.inputs_hash, self.size = digest_and_size(self.args)

    def header(self) -> CallFields:
        """Who asks for what: the start of each of the call's records."""
        fields: CallFields = {
            "path": self.path,
            "type": self.kind,
            "name": self.name,
            "agent": self.actor.name,
            "args": self.session.recorder.pack(self.args, self.size),
            "inputs_hash": self.inputs_hash,
            **self.extra,
        }
        if self.asked != self.inputs_hash:
            fields["asked"] = self.asked
        return fields

    def note(self, note: Note) -> None:
        self.scope.note(note, self.path)

    def matches(self, recorded: CallRecord) -> bool:
        return self.asked == asked_in(recorded)

    def deliver(self, entry: ResultRecord) -> None:
        if self.future is not None and not self.future.done():
            self.future.set_result(entry)

    def abandon(self) -> None:
        """Nobody waits for it any more."""
        if not self.abandoned:
            self.abandoned = True
            if self.interrupt is not None:
                self.interrupt()

    def wait(self) -> Coroutine[object, None, Any]:
        """In the agent: hand the call to the run, and return or raise what was recorded for it."""
        return Unawaited(self._wait(), self.name)

    async def _wait(self) -> object:
        loop = self.session.loop
        self.future = loop.create_future()
        if not loop.unloading:
            self.session.submit(self)
        try:
            entry = await self.future
        except asyncio.CancelledError:
            self.abandon()
            raise
        return self.outcome(entry)

    def outcome(self, entry: ResultRecord) -> object:
        """The agent gets the decoded record on the first run too, so that replay cannot differ."""
        if edit := entry.get("edit"):
            self.scope.edits.append(Edit(self.path, entry["name"], **edit))
        if (error := entry.get("error")) is None:
            result = entry.get("result")
            return result if type(result) in LEAVES else decode(self.session.journal.unpack(result), may_import=True)
        if entry["status"] == "refused":
            raise Refused(error["code"], error["message"])
        raise ToolFailed(error["kind"], error["message"], entry["name"])


def unfit(tool: str, problem: object) -> Refused:
    return Refused(
        "arguments", f"{tool} refused: {str(problem).rstrip('.')}. Correct the arguments.".replace("?.", "?")
    )


class ToolCall(Call):
    #: What the tool needs from its caller and the ledger cannot hold, such as a connection.
    carried: Any = None
    #: Why the arguments cannot be taken. Such a call is recorded as refused.
    invalid: Refused | None = None
    #: The arguments as written, for messages.
    typed: Mapping[str, object] = {}
    options: Sequence[tuple[Option, Json]] = ()
    rehearsed = False
    #: Those that held when it last went through the gate.
    alarms: Sequence[Alarm] = ()
    #: What the approval that lets it start rests on.
    basis: Basis | None = None
    #: A fork's changes to the arguments, once applied.
    overridden = False
    #: The gate that `_policy` is from.
    _gate: Gate | None = None

    def __init__(
        self,
        scope: Scope,
        tool: Tool[object],
        args: tuple[object, ...],
        kwargs: Mapping[str, object],
        options: Sequence[Option] = (),
    ) -> None:
        self.tool = tool
        self.estimate: Cost = {}
        try:
            encoded = self._read_options(options) if options else self._read(args, kwargs)
        except (ValueError, Unencodable) as error:
            self.invalid = unfit(tool.name, error)
            encoded = encode_loosely({**dict(zip(tool.signature.names, args, strict=False)), **kwargs})
        super().__init__(scope, tool.kind, "choose" if options else tool.name, encoded, scope.session.perform_tool)
        self.extra["version"] = tool.version
        #: The turn of the model that asked for this call, if one did.
        self.turn = scope.turn if tool.kind == "tool" and scope.turn and scope.turn.claims(self.name) else None

    def deliver(self, entry: ResultRecord) -> None:
        if self.kind == "model":
            self.scope.turn = self.scope.turn or Turn(self.session.journal)
            self.scope.turn.hear(entry)
        elif self.turn is not None:
            self.turn.note(self.name, self.asked, entry)
        super().deliver(entry)

    def _read(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Json:
        self.typed = self.tool.signature.name_arguments(args, kwargs)
        return encode(self.tool.read_arguments(self.typed))

    def _read_options(self, options: Sequence[Option]) -> Json:
        self.options = [(option, encode(option.tool.read_arguments(option.args))) for option in options]
        if len({(option.tool.name, digest(args)) for option, args in self.options}) < max(len(options), 2):
            raise ValueError("offer at least two options, no two of them the same")
        if not all(0 <= option.confidence <= 1 and abs(option.utility) < float("inf") for option in options):
            raise ValueError("each option needs a confidence from 0 to 1 and a finite expected utility")
        return {
            "options": [
                {
                    "tool": o.tool.name,
                    "args": args,
                    "confidence": float(o.confidence),
                    "utility": float(o.utility),
                    "why": o.why,
                }
                for o, args in self.options
            ]
        }

    @property
    def policy(self) -> Policy:
        permissions = self.session.permissions
        if self._gate is not permissions.gate:
            self._gate, self._policy = permissions.gate, permissions.policy(self.tool, self.actor)
        return self._policy

    def subject(self, values: Mapping[str, object] | None = None, price: Callable[[], Amounts] = dict) -> Subject:
        """With what its run has done so far. Only `permit` needs the two arguments."""
        session, journal, name = self.session, self.session.journal, self.name
        return Subject(
            session.permissions.gate, self.policy, journal.run, journal.campaign, name, self.actor.name, self.args,
            values or {}, price, self.typed,
            charges=session.chain.charges.get(name, ()),
            offers_options=bool(self.options),
            outcomes=journal.outcomes[name],
            failures=journal.failures.get(name, 0),
            unseen=self._unseen() if self._policy.check_ins else {},
            ask_each=journal.start.get("ask_each", False),
        )  # fmt: skip

    def _unseen(self) -> dict[str, int]:
        steps, seen = self.session.journal.steps, self.session.permissions.checked_in
        return {key: len(steps[key]) - seen.get(key, 0) for key in self.policy.check_ins if self.path not in steps[key]}

    @property
    def changes_world(self) -> bool:
        return self.extra.get("effect") in WORLD_CHANGING and not self.rehearsed

    @property
    def is_irreversible(self) -> bool:
        return self.extra.get("effect") == "irreversible" and not self.rehearsed

    def values(self) -> dict[str, object]:
        """A fresh copy each time, so that a tool cannot change the agent's objects or the next attempt's."""
        values: dict[str, object] = decode(self.args, may_import=True)
        return values

    def has_prompt(self, among: Sequence[str]) -> bool:
        """Only a model's call has prompts."""
        return False

    def become(self, tool: Tool[object], args: Json) -> None:
        self.tool, self.name, self.extra["version"], self._gate = tool, tool.name, tool.version, None
        self.set_args(args)

    def change(self, changes: Mapping[str, object]) -> None:
        try:
            self.become(self.tool, encode(self.tool.read_arguments({**self.values(), **changes})))
        except (ValueError, Unencodable) as error:
            raise unfit(self.name, error) from None
        self.typed = changes

    def check_files(self) -> None:
        """The record and any approval name a file by its content, so the tool must get that content."""
        for encoded in tagged(self.args, "file"):
            if (state := (file := decode(encoded)).state()) != "intact":
                problem = f"{file} is {state} since the agent passed it. Fork the run to use the file as it is now."
                raise Refused("file", f"{self.name} refused: {problem}")

    def take_files_as_they_are(self) -> bool:
        """For a call that a person approves, and so sees. True if an `lw.File` had changed since it was passed."""
        passed = list(tagged(self.args, "file"))
        states = {file.state(): file for file in map(decode, passed)}
        if "missing" in states:
            raise Refused("file", f"{self.name} refused: {states['missing']} is missing since the agent passed it.")
        if "changed" not in states:
            return False
        self.extra.setdefault("passed", passed)
        self.set_args(with_files(self.args, lambda file: encode(File(file["path"]))))
        return True

    def restore(self, recorded: Mixed) -> None:
        """Take up an attempt that an earlier process began, with the arguments that it really had."""
        tool = next((option.tool for option, _ in self.options if option.tool.name == recorded["name"]), self.tool)
        self.become(tool, self.session.journal.unpack(recorded["args"]))
        self.extra |= only(recorded, ("effect", "resource", "edit", "approved_by", "passed"))
        self.estimate = recorded.get("estimate", {})

    def matches(self, recorded: CallRecord) -> bool:
        return super().matches(recorded) or (not self.options and asks_the_same(self, recorded))


def edit_just_delivered() -> str | None:
    """In an agent, right after a call has ended: how a person changed it, if anyone did."""
    scope = scope_if_any()
    if scope and scope.edits and (edit := scope.edits[-1]).path == scope.session.last_delivered:
        return describe_edit(edit.changes, edit.by, edit.reason)
    return None
