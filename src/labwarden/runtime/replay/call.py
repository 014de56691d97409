"""Where in a run an agent's code is, and a call that it has made."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labwarden.define.foreign import describe_edit
from labwarden.define.tools import Option, Tool
from labwarden.define.unawaited import Unawaited
from labwarden.errors import NotInAgent, Refused, Unencodable
from labwarden.ledger.journal import Actor
from labwarden.ledger.records import Fields
from labwarden.runtime.replay.turns import Turn
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import Amounts
from labwarden.trust.escalation import Alarm
from labwarden.trust.gate import Policy
from labwarden.trust.verdict import Subject
from labwarden.values.canonical import Json, digest, digest_and_size, tagged
from labwarden.values.conversions import as_recorded
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode, encode_loosely
from labwarden.values.files import File, on_record, with_files

if TYPE_CHECKING:
    from labwarden.runtime.session import Session

active_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


@dataclass(frozen=True)
class Edit:
    """A person changed the arguments of one of the agent's calls."""

    path: str
    tool: str
    changes: dict[str, Any]
    by: list[str]
    reason: str | None


class Scope:
    """One call of one agent."""

    __slots__ = ("_counts", "actor", "edits", "label", "parent", "path", "reason", "session", "turn")

    def __init__(self, session: Session, path: str, actor: Actor, parent: Scope | None = None) -> None:
        self.session = session
        self.path = path
        self.actor = actor
        self.parent = parent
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

    def note(self, name: str, fields: Fields) -> str:
        path = self.next_path(name)
        self.session.note({"path": path, "type": name, "agent": self.actor.name, **fields})
        return path


def current_scope(what: str) -> Scope:
    scope = active_scope.get()
    if scope is None:
        raise NotInAgent(
            f"{what} works only in an agent, so that it is checked and recorded. "
            "Call it from a function marked @lw.agent, and start that with lab.run."
        )
    scope.session.loop.check_loaded()
    return scope


class Call:
    """One effect. `perform` does it live and returns the fields of its result; replay never calls it."""

    def __init__(
        self,
        scope: Scope,
        kind: str,
        name: str,
        args: Json,
        perform: Callable[[Any], Awaitable[Fields | None]],
    ) -> None:
        self.scope = scope
        self.session = scope.session
        self.kind = kind
        self.name = name
        self.path = scope.next_path(name)
        self.perform = perform
        self.set_args(args)
        #: The digest of what the agent asked for. An edit changes `inputs_hash`, but never this.
        self.asked = self.inputs_hash
        #: More fields for its records.
        self.extra: Fields = {"after": self.session.last_delivered}
        if scope.reason:
            self.extra["why"] = scope.reason
        self.abandoned = False
        self.executing = False
        self.future: asyncio.Future[Fields] | None = None
        #: Stops whatever the call is waiting on now, if that may be stopped.
        self.interrupt: Callable[[], Any] | None = None

    def set_args(self, args: Json) -> None:
        self.args = self.session.redact(args)
        self.inputs_hash, self.size = digest_and_size(self.args)

    def header(self) -> Fields:
        """Who asks for what: the start of each of the call's records."""
        fields = {
            "path": self.path,
            "type": self.kind,
            "name": self.name,
            "agent": self.scope.actor.name,
            "args": self.session.recorder.pack(self.args, self.size),
            "inputs_hash": self.inputs_hash,
            **self.extra,
        }
        if self.asked != self.inputs_hash:
            fields["asked"] = self.asked
        return fields

    def matches(self, recorded: Fields) -> bool:
        return bool(self.asked == recorded.get("asked", recorded["inputs_hash"]))

    def deliver(self, entry: Fields) -> None:
        if self.future is not None and not self.future.done():
            self.future.set_result(entry)

    def wait(self) -> Coroutine[Any, Any, Any]:
        """In the agent: hand the call to the run, and return or raise what was recorded for it."""
        return Unawaited(self._outcome(), self.name)

    async def _outcome(self) -> Any:
        self.future = self.session.loop.create_future()
        if not self.session.loop.unloading:
            self.session.submit(self)
        try:
            entry = await self.future
        except asyncio.CancelledError:
            self.session.abandon(self)
            raise
        return self.session.outcome_of(self, entry)


def unfit(tool: str, problem: object) -> Refused:
    return Refused(
        "arguments", f"{tool} refused: {str(problem).rstrip('.')}. Correct the arguments.".replace("?.", "?")
    )


class ToolCall(Call):
    def __init__(
        self,
        scope: Scope,
        tool: Tool[Any],
        args: tuple[Any, ...],
        kwargs: Mapping[str, Any],
        options: Sequence[Option] = (),
    ) -> None:
        from labwarden.runtime.calls import pipeline

        self.tool = tool
        #: Why the arguments cannot be taken. Such a call is recorded as refused.
        self.invalid: Refused | None = None
        #: The arguments as written, for messages.
        self.typed: Mapping[str, Any] = {}
        self.options: list[tuple[Option, Json]] = []
        self.rehearsed = False
        #: Those that held when it last went through the gate.
        self.alarms: Sequence[Alarm] = ()
        self.estimate: dict[str, float] = {}
        #: What the approval that lets it start rests on.
        self.basis: Fields | None = None
        #: A fork's changes to the arguments, once applied.
        self.overridden = False
        try:
            encoded = self._read_options(options) if options else self._read(args, kwargs)
        except (ValueError, Unencodable) as error:
            self.invalid = unfit(tool.name, error)
            encoded = encode_loosely({**dict(zip(tool.signature.names, args, strict=False)), **kwargs})
        super().__init__(scope, tool.kind, "choose" if options else tool.name, encoded, pipeline.perform)
        self.extra["version"] = tool.version
        #: The turn of the model that asked for this call, if one did.
        self.turn = scope.turn if tool.kind == "tool" and scope.turn and scope.turn.claims(self) else None

    def deliver(self, entry: Fields) -> None:
        if self.kind == "model":
            self.scope.turn = self.scope.turn or Turn()
            self.scope.turn.hear(entry)
        elif self.turn is not None:
            self.turn.note(self, entry)
        super().deliver(entry)

    def _read(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Json:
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
    def key(self) -> str:
        """The same for every attempt at this call, in every process."""
        return hashlib.sha256(f"{self.session.journal.run}/{self.path}".encode()).hexdigest()[:32]

    @property
    def policy(self) -> Policy:
        return self.session.warden.policy(self.tool, self.scope.actor)

    def subject(self, values: Mapping[str, object] | None = None, price: Callable[[], Amounts] = dict) -> Subject:
        """With what its run has done so far. Only `permit` needs the two arguments."""
        session, journal, policy = self.session, self.session.journal, self.policy
        acts = policy.effect in WORLD_CHANGING
        unseen = {
            key: len(journal.steps[key]) - session.warden.last_check_in(key)
            for key in policy.check_ins
            if self.path not in journal.steps[key]
        }
        return Subject(
            session.warden.gate, policy, journal.run, journal.campaign, self.name, self.scope.actor.name, self.args,
            values or {}, price, self.typed,
            charges=session.chain.charges.get(self.name, ()),
            offers_options=bool(self.options),
            outcomes=journal.outcomes[self.name],
            failures=journal.failures[self.name],
            unseen=unseen,
            repeats=session.fork.repeats(self) if acts and session.fork is not None else None,
            ask_each=acts and bool(journal.start.get("ask_each")),
        )  # fmt: skip

    @property
    def changes_world(self) -> bool:
        return self.extra.get("effect") in WORLD_CHANGING and not self.rehearsed

    def values(self) -> dict[str, Any]:
        """A fresh copy each time, so that a tool cannot change the agent's objects or the next attempt's."""
        values: dict[str, Any] = decode(self.args, may_import=True)
        return values

    def has_prompt(self, among: Sequence[str]) -> bool:
        """Only a model's call has prompts."""
        return False

    def become(self, tool: Tool[Any], args: Json) -> None:
        self.tool, self.name, self.extra["version"] = tool, tool.name, tool.version
        self.set_args(args)

    def change(self, changes: Mapping[str, Any]) -> None:
        try:
            self.become(self.tool, encode(self.tool.read_arguments({**self.values(), **changes})))
        except (ValueError, Unencodable) as error:
            raise unfit(self.name, error) from None
        self.typed = changes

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

    def restore(self, recorded: Fields) -> None:
        """Take up an attempt that an earlier process began, with the arguments that it really had."""
        tool = next((option.tool for option, _ in self.options if option.tool.name == recorded["name"]), self.tool)
        self.become(tool, self.session.journal.unpack(recorded["args"]))
        self.extra |= {
            name: recorded[name] for name in ("effect", "resource", "edit", "approved_by", "passed") if name in recorded
        }
        self.estimate = recorded.get("estimate", {})

    def _named_same_files(self, recorded: Fields) -> bool:
        """An agent that passes a path asks the same as before, whatever has since become of the file."""
        files = map(decode, recorded.get("passed") or tagged(self.session.journal.unpack(recorded["args"]), "file"))
        reset = on_record.set({file.path: file for file in files})
        try:
            args = self.session.redact(encode(self.tool.read_arguments(self.typed)))
        except (ValueError, Unencodable):
            return False
        finally:
            on_record.reset(reset)
        if digest(args) != recorded.get("asked", recorded["inputs_hash"]):
            return False
        self.set_args(args)  # if the call has yet to start, it is asked about again or refused
        self.asked, self.invalid = self.inputs_hash, None
        return True

    def _read_units_otherwise(self, recorded: Fields) -> bool:
        """The record may be from when a unit was not known, or was converted on a guess that is now refused."""
        reset = as_recorded.set(True)
        try:
            was_refused = recorded.get("error", {}).get("code") == "arguments"
            args = encode_loosely(dict(self.typed)) if was_refused else encode(self.tool.read_arguments(self.typed))
        except (ValueError, Unencodable):
            return False
        finally:
            as_recorded.reset(reset)
        return bool(digest(self.session.redact(args)) == recorded.get("asked", recorded["inputs_hash"]))

    def matches(self, recorded: Fields) -> bool:
        if super().matches(recorded):
            return True
        if self.options:
            return False
        if self._named_same_files(recorded) or self._read_units_otherwise(recorded):
            return True
        if "asked" in recorded:
            return False
        # The tool may have gained an argument with a default, or have an adapter for that version.
        try:
            earlier = decode(self.session.journal.unpack(recorded["args"]), may_import=True)
            if adapter := self.tool.adapters.get(recorded.get("version", "")):
                earlier = adapter(**earlier)
            return digest(encode(self.tool.read_arguments(earlier))) == self.asked
        except (ValueError, TypeError, KeyError, Unencodable):
            return False


class ForeignCall(ToolCall):
    """`carried` holds what the tool needs from its caller and the ledger cannot hold, such as a connection."""

    def __init__(self, scope: Scope, tool: Tool[Any], args: Mapping[str, Any], carried: Any = None) -> None:
        self.carried = carried
        super().__init__(scope, tool, (), args)


def edit_just_delivered() -> str | None:
    """In an agent, right after a call has ended: how a person changed it, if anyone did."""
    scope = active_scope.get()
    if scope and scope.edits and (edit := scope.edits[-1]).path == scope.session.last_delivered:
        return describe_edit(edit.changes, edit.by, edit.reason)
    return None
