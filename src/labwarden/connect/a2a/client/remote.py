"""`lw.remote`: an agent on another machine, called over A2A as a gated and recorded tool."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Unpack

from labwarden.connect.a2a.client import questions
from labwarden.connect.a2a.client.exchange import Exchange
from labwarden.connect.a2a.client.failures import Detached, NotAccepted, RemoteFailure, Unreachable
from labwarden.connect.a2a.client.provider import Bearer, Provider, base_address
from labwarden.connect.a2a.registry import Registry
from labwarden.define.signature import Signature
from labwarden.define.tools import Retry, Tool, ToolOptions
from labwarden.errors import BadInput, NotDone
from labwarden.runs.options import read_duration
from labwarden.runtime.calls.context import CallContext, current_context
from labwarden.runtime.replay.call import ToolCall, current_scope
from labwarden.values.canonical import Json, digest

Path = str | os.PathLike[str]
#: One value for every provider, or one for each by its address.
PerProvider = Path | Mapping[str, Path] | None


class _NextProvider(Retry):
    def covers(self, kind: str, error: BaseException | None) -> bool:
        return error.falls_back if isinstance(error, RemoteFailure) else kind == "Timeout"


@dataclasses.dataclass
class _Reach:
    """Whom a remote tool calls, and how."""

    urls: list[str]
    skill: str | None
    use: str | None
    patience: float
    token: PerProvider | Callable[[str], str]
    secret: PerProvider
    key: PerProvider
    unsigned: bool
    authority: Path | None
    certificate: tuple[Path, Path] | None

    def provider(self, context: CallContext, url: str) -> Provider:
        def own(given: PerProvider) -> str | None:
            if isinstance(given, Mapping):
                given = {address.rstrip("/"): value for address, value in given.items()}.get(url)
            return os.fspath(given) if given else None

        def find_token() -> str | None:
            secret = own(self.secret)
            token = context.secret(secret) if secret else self.token(url) if callable(self.token) else own(self.token)
            if token := token and token.strip():
                context.call.session.redact.learn([("token", token)])
            return token or None

        certificate = self.certificate and (os.fspath(self.certificate[0]), os.fspath(self.certificate[1]))
        return Provider(url, Bearer(find_token), own(self.key), self.unsigned, own(self.authority), certificate)


class Remote(Tool[Any]):
    """Each provider that is tried is one attempt at the call, so a failed one stays in the record."""

    def __init__(
        self, reach: _Reach, like: Callable[..., object] | None, answer: questions.Answerer | None, options: ToolOptions
    ) -> None:
        async def delegate(**arguments: Json) -> Json:
            return await self._delegate(current_context(), arguments)

        if not isinstance(rounds := options.pop("retry", 0), int) or rounds < 0:
            raise BadInput("For lw.remote, `retry` counts further rounds of all its providers, from 0.")
        self._reach, self._answer, self._rounds, self._is_typed = reach, answer, rounds + 1, like is not None
        delegate.__doc__ = getattr(like, "__doc__", None) or f"Ask the remote agent {options['name']}."
        signature = (getattr(like, "signature", None) or Signature(like)) if like else None
        super().__init__(delegate, signature, **options)
        self._allow_for(reach.urls)

    def _allow_for(self, urls: list[str]) -> None:
        self.retry = _NextProvider(max(len(urls) * self._rounds - 1, 0), max_delay=1.0)

    def _providers(self, context: CallContext, arguments: Mapping[str, object]) -> list[str]:
        if self._reach.urls:
            return self._reach.urls
        rows = Registry(context.call.session.chain).find(self._reach.skill, takes=arguments.keys() - {"text"})
        return list(dict.fromkeys(row["url"] for row in rows if row["listed"]))

    async def _delegate(self, context: CallContext, arguments: Mapping[str, object]) -> object:
        reach, begun = self._reach, context.call.session.journal.begun.get(context.path)
        turn = sum("retry_at" in attempt for attempt in begun.attempts) if begun else 0
        urls, handle = self._providers(context, arguments), context.handle
        if not (urls or handle):
            problem = f"No card in the registry has a skill {reach.skill!r} that takes these arguments."
            raise Unreachable(f"{problem} Add one with `labwarden cards add URL`.")
        self._allow_for(urls)
        url = handle["provider"] if handle else urls[turn % len(urls)]
        try:
            provider = reach.provider(context, url)
            return await Exchange(context, provider, turn, reach.skill, reach.use, reach.patience).run(arguments)
        except (NotDone, BadInput) as error:  # such as a missing secret or key file
            if handle and handle["sent"]:
                raise Detached(f"Cannot get back to the task at {url}: {error}") from None
            raise error if isinstance(error, NotDone) else NotAccepted(str(error)) from None

    def __call__(self, /, *args: object, **kwargs: object) -> Coroutine[object, None, Any]:
        return self.answering(self._answer)(*args, **kwargs)

    def answering(self, answer: questions.Answerer | None) -> Callable[..., Coroutine[object, None, Any]]:
        """The same tool, with `answer` taking its questions. It runs in the agent; None passes one to a person."""

        def start(*args: object, **kwargs: object) -> Coroutine[object, None, Any]:
            if not self._is_typed and len(args) == 1 and isinstance(args[0], str | Mapping):
                kwargs = {**({"text": args[0]} if isinstance(args[0], str) else args[0]), **kwargs}
                args = ()
            made = ToolCall(current_scope(f"The remote agent {self.name}"), self, args, kwargs)
            return made.wait() if answer is None else questions.attend(made, answer)

        return start


def remote(
    url: str | None = None,
    skill: str | None = None,
    *,
    fallback: str | Sequence[str] = (),
    like: Callable[..., object] | None = None,
    answer: questions.Answerer | None = None,
    token: PerProvider | Callable[[str], str] = None,
    secret: PerProvider = None,
    key: PerProvider = None,
    unsigned: bool = False,
    authority: Path | None = None,
    certificate: tuple[Path, Path] | None = None,
    use: str | None = None,
    patience: float | str = 30,
    **options: Unpack[ToolOptions],
) -> Remote:
    """A tool that has the A2A agent at `url` do the work. With no `url`, the registry gives the providers of `skill`.

    It takes the options of `lw.tool`, and like any tool is irreversible unless `effect=` says otherwise.
    `like` is a function whose arguments, units and result it has. docs/a2a.md describes the rest.
    """
    given = [*([url] if url else []), *([fallback] if isinstance(fallback, str) else fallback)]
    if not (given or skill):
        raise BadInput("lw.remote needs an agent's address, or a `skill=` to look for in the registry.")
    urls = [base_address(address) for address in given]
    seconds = read_duration(patience, "The patience of lw.remote: ")
    reach = _Reach(urls, skill, use, seconds, token, secret, key, unsigned, authority, certificate)
    options.setdefault("name", skill or getattr(like, "__name__", "remote"))
    options.setdefault("version", digest([urls[:1], skill])[7:19])
    return Remote(reach, like, answer, options)
