"""One request to a language model as an effect, whichever library sends it.

Its arguments are `messages` and, where they apply, `instructions`, `tools`, `output` and `settings`. A fork may set
`model`, `instructions` and `settings`, and reword prompts. Its result is the reply's text, or `{"text", "tool_calls"}`.
The library's whole response is kept beside the record, and is only ever sent back to the model.
"""

from __future__ import annotations

import base64
import functools
import hashlib
import json
import operator
import re
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, TypeVar

from labwarden.define.tools import Retry, Tool
from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import CallRecord, OutcomeFields
from labwarden.runtime.calls import context
from labwarden.runtime.models.failures import RateLimited, Rejected, Unavailable, unfinished
from labwarden.runtime.models.prices import Price, Tariff
from labwarden.runtime.models.state import ProviderState
from labwarden.runtime.replay.call import Call, Scope, SessionView, ToolCall
from labwarden.runtime.replay.fork_changes import apply_changes
from labwarden.trust import changes
from labwarden.values.canonical import Json, Row, digest, stored_text
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode
from labwarden.values.packing import Conversation

SETTABLE = ("model", "instructions", "settings")
RETRIES, TIMEOUT, CORRECTIONS = 4, 600, 2  # unless the options say otherwise
_CHARACTERS_A_TOKEN = 3  # prose has about 4, so a reservation errs on the high side
_USUAL_REPLY = 1000  # tokens reserved where `max_tokens` is not set
M = TypeVar("M")
_THINKING = re.compile(r"\A\s*<(think|thinking)>.*?(?:</\1>|\Z)\s*", re.DOTALL)


class ModelOptions(TypedDict, total=False):
    base_url: str | None
    api_key: str | None
    name: str
    instructions: str | None
    settings: Mapping[str, object] | None
    price: Price | None
    retry: int | Retry
    timeout: float | str | None
    corrections: int


@dataclass
class Reply:
    text: str = ""
    #: Each has `name` and `args`. An agent gets our own ids, since a model may repeat or omit its own.
    tool_calls: list[Row] = field(default_factory=list)
    #: Each has `media_type` and `data`.
    files: list[Row] = field(default_factory=list)
    #: Tokens of `input` and `output`, and the library's price for them.
    usage: dict[str, int] | None = None
    usd: float | None = None
    #: Why the model stopped, if it did not simply finish, and the words of a refusal.
    cut_off: str | None = None
    refusal: str | None = None
    provider: str | None = None
    #: The library's own response, where it holds more than text.
    whole: Json = None
    path: str = ""

    def recorded(self) -> Json:
        text = _THINKING.sub("", self.text)
        parts = {"text": text, "tool_calls": self.tool_calls, "files": self.files}
        return {name: part for name, part in parts.items() if part} if self.tool_calls or self.files else text

    def as_message(self) -> Row:
        said = self.recorded()
        said = said if isinstance(said, dict) else {"text": said}
        return {"role": "assistant", "content": said.pop("text", ""), **said}

    @classmethod
    def from_record(cls, value: Json) -> Reply:
        """A person's edit may also be the structured output itself."""
        if not (isinstance(value, dict) and (value.get("tool_calls") or value.get("files"))):
            return cls(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str))
        calls = value.get("tool_calls", [])
        if not (isinstance(calls, list) and all(isinstance(call, dict) and "name" in call for call in calls)):
            raise BadInput('In an edited reply, `tool_calls` is a list such as [{"name": "simulate", "args": {}}].')
        named = [{"name": call["name"], "args": call.get("args", {})} for call in calls]
        return cls(value.get("text", ""), named, value.get("files", []))


def read_tool_arguments(args: Json) -> Json:
    """An object where the model wrote one. Anything else stays text, for the agent to complain of."""
    if not isinstance(args, str):
        return args or {}
    try:
        read = json.loads(args or "{}")
    except (ValueError, RecursionError):
        return args
    return read if isinstance(read, dict) else args


@dataclass(frozen=True)
class Transcript:
    """The messages of a request as the ledger holds them, with no ids, timestamps or secrets."""

    conversation: Conversation = field(default_factory=Conversation)
    characters: int = 0

    def plus(self, session: SessionView, messages: Iterable[Row]) -> Transcript:
        conversation, characters = self.conversation, self.characters
        for message in messages:
            encoded = session.redact(encode(message))
            conversation = conversation.plus(encoded)
            characters += len(stored_text({**encoded, "files": None})) + 4000 * len(message.get("files", ()))
        return Transcript(conversation, characters)


class _Memory:
    """What one run in memory has seen of its models."""

    def __init__(self) -> None:
        self.models: dict[str, list[str]] = {}
        #: By a call's path, the digest of its whole response.
        self.states: dict[str, str] = {}
        self.transcribed: dict[int, tuple[object, Sequence[object], str | None, Transcript]] = {}


_memories: weakref.WeakKeyDictionary[SessionView, _Memory] = weakref.WeakKeyDictionary()


def _memory(session: SessionView) -> _Memory:
    return _memories.get(session) or _memories.setdefault(session, _Memory())


def transcribe(
    session: SessionView,
    messages: Iterable[M],
    describe: Callable[[M], Iterable[Row]],
    contents: Callable[[M], Sequence[object]],
) -> Transcript:
    """A framework sends its whole history each time. A message is hashed again only if its `contents` were replaced."""
    seen, transcript = _memory(session).transcribed, Transcript()
    for message in messages:
        key, now, head = id(message), contents(message), transcript.conversation.head
        known = seen.get(key)
        if known and known[2] == head and len(known[1]) == len(now) and all(map(operator.is_, known[1], now)):
            transcript = known[3]
        else:
            transcript = transcript.plus(session, describe(message))
            seen[key] = (weakref.ref(message, functools.partial(seen.pop, key)), now, head, transcript)
    return transcript


async def _request(request: ModelCall) -> object:
    call, request.about, session = context.current_context(), {}, request.session
    request.state = ProviderState(
        session.recorder, _memory(session).states, request.changes.get("model", request.tool.version)
    )
    try:
        reply = await request.send(request)
    except (RateLimited, Unavailable, Rejected) as error:
        error.args = (request.state.withhold(str(error)),)
        call.charge(dict.fromkeys(request.estimate, 0))
        raise
    recorded = reply.recorded()
    # A server that reports no usage is charged by length.
    usage = reply.usage or {"input": request.input_tokens, "output": len(str(recorded)) // _CHARACTERS_A_TOKEN + 1}
    call.charge(request.tariff.cost(usage["input"], usage["output"], reply.usd))
    request.about = {"usage": usage, "provider": reply.provider}
    if reply.cut_off:
        partial = session.recorder.pack(session.redact(encode(recorded)))
        request.about |= {"cut_off": reply.cut_off, "partial": partial}
        raise unfinished(reply.cut_off, reply.refusal)
    if reply.whole is not None:
        request.about["provider_state"] = request.state.keep(recorded, reply.whole)
    return recorded


class ModelTool(Tool[object]):
    """`version` names the model, so a fork asks again when the model has changed, and a resumed run goes on."""

    kind = "model"

    def __init__(self, name: str, version: str, retry: int | Retry, timeout: float | str | None) -> None:
        passing = ("Timeout", "RateLimited", "Unavailable", "BadReply")
        policy = retry if isinstance(retry, Retry) else Retry(retry, passing, delay=1.0)
        limit: Any = timeout
        super().__init__(_request, name=name, version=version, effect="sandboxed", retry=policy, timeout=limit)
        self.cost = lambda request: request.reserve()

    @property
    def schema(self) -> Row:
        return {"type": "object"}


def check_changes(changes: Mapping[str, object]) -> Row:
    """What a fork sets on a model's calls. Raises `ValueError`."""
    for name, value in changes.items():
        if name not in (*SETTABLE, "prompts"):
            raise ValueError(f"a fork cannot set a model's {name!r}. {suggest(name, SETTABLE)}")
        if not isinstance(value, kind := dict if name in ("settings", "prompts") else str):
            raise ValueError(f"a model's {name} must be {'an object' if kind is dict else 'text'}, not {value!r}")
    return dict(changes)


class ModelCall(ToolCall):
    """`send` and `tariff_for` are used only live, when `changes` holds what a fork has set."""

    #: Made anew for each attempt.
    state: ProviderState

    def __init__(
        self,
        scope: Scope,
        tool: ModelTool,
        transcript: Transcript,
        described: Row,
        send: Callable[[ModelCall], Awaitable[Reply]],
        tariff_for: Callable[[str | None], Tariff],
        prompt: str | None = None,
    ) -> None:
        self.send, self._tariff_for, self._transcript = send, tariff_for, transcript
        self._described = {name: value for name, value in described.items() if value}
        self._prompt = prompt
        self.changes: Row = {}
        #: More fields for the result's record.
        self.about: OutcomeFields = {}
        super().__init__(scope, tool, (), {})
        self.perform = ModelCall._perform

    def _read(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> Json:
        return encode({"messages": self._transcript.conversation, **self._described})

    def values(self) -> dict[str, object]:
        return {"request": self}

    def change(self, changes: Mapping[str, object]) -> None:
        try:
            self.changes |= check_changes(changes)
        except ValueError as error:
            raise Refused("arguments", f"{self.name} refused: {error}") from None
        settings = {**self._described.get("settings", {}), **self.changes.get("settings", {})}
        self._described |= self.changes | ({"settings": settings} if settings else {})
        if self._described.pop("prompts", None):
            said = [decode(message) for message in self._transcript.conversation]
            for message in (one for one in said if one["role"] == "user"):
                old, message["content"] = message["content"], self.reworded(message["content"])
                if message is said[-1] and old != message["content"]:
                    self.extra["reworded"] = True
            self._transcript = Transcript().plus(self.session, said)
        self.set_args(self._read((), {}))

    def reworded(self, prompt: M) -> M:
        """What a fork sends in place of a prompt."""
        prompts = self.changes.get("prompts")
        return prompts.get(self.session.redact(prompt), prompt) if prompts and isinstance(prompt, str) else prompt

    def has_prompt(self, among: Sequence[str]) -> bool:
        return any(said["role"] == "user" and said["content"] in among for said in self._transcript.conversation)

    def restore(self, recorded: Mixed) -> None:
        """The request is built from the agent's own objects, which replay has matched to the record."""
        self.estimate = recorded.get("estimate", {})

    def matches(self, recorded: CallRecord) -> bool:
        return Call.matches(self, recorded)

    @property
    def tariff(self) -> Tariff:
        return self._tariff_for(self.changes.get("model"))

    @property
    def input_tokens(self) -> int:
        return (self._transcript.characters + self.size) // _CHARACTERS_A_TOKEN

    def reserve(self) -> dict[str, float]:
        most = self._described.get("settings", {}).get("max_tokens") or _USUAL_REPLY
        return self.tariff.cost(self.input_tokens, most)

    async def _perform(self) -> OutcomeFields:
        gate = self.session.permissions.gate
        apply_changes(self)
        if ("usd" in gate.budget or "usd" in gate.run_budget) and not (tariff := self.tariff).is_known:
            problem = f"the budget is in usd, and the price of {tariff.model} is not known"
            remedy = "Give price=(input, output) in usd a million tokens, or price=(0, 0) if it is free."
            raise Refused("cost", f"{self.name} refused: {problem}. {remedy}")
        self._note_versions()
        return {**await self.session.perform_tool(self), **self.about}

    def _note_versions(self) -> None:
        """By agent, since two agents that use different models are no change."""
        session, name = self.session, f"{self.scope.actor.name}/{self.name}"
        used = _memory(session).models.setdefault(name, [])
        if self.tool.version not in used and not self.changes:
            used.append(self.tool.version)
            name += f" ({len(used)})" if len(used) > 1 else ""
            changes.note_version(session.chain, "model", name, self.tool.version)
            changes.note_version(session.chain, "prompt", name, digest(self._prompt or ""))

    async def reply(self) -> Reply:
        """In the agent. Tool calls get ids that follow from the conversation, so they are the same on replay."""
        reply = Reply.from_record(await self.wait())
        assert self.future is not None
        entry = self.future.result()
        reply.usage, reply.cut_off, reply.path = entry.get("usage"), entry.get("cut_off"), self.path
        if "provider_state" in entry:
            _memory(self.session).states[self.path] = entry["provider_state"]
        for number, call in enumerate(reply.tool_calls):
            unique = hashlib.sha256(f"{self.asked}/{number}".encode()).digest()
            call["id"] = base64.b32encode(unique)[:9].decode()  # Mistral takes only nine letters and digits
        return reply
