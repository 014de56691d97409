"""`lw.model`: a pydantic-ai model whose requests are budgeted, recorded and replayed."""

from __future__ import annotations

import contextlib
import os
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Self, TypeVar, Unpack, overload
from urllib.parse import urlsplit

from labwarden.errors import BadInput, needs_extra

try:
    from pydantic_ai import ModelSettings, models
    from pydantic_ai import messages as ai
    from pydantic_ai.models.wrapper import WrapperModel
except ImportError:
    raise needs_extra("lw.model", "pydantic-ai", "models") from None

from labwarden.define.definitions import source_version
from labwarden.define.tools import Retry, Tool
from labwarden.execute.lasting_loop import on_lasting_loop
from labwarden.runtime.models import messages as translation
from labwarden.runtime.models.call import (
    CORRECTIONS,
    RETRIES,
    TIMEOUT,
    ModelCall,
    ModelOptions,
    ModelTool,
    Reply,
    Transcript,
    transcribe,
)
from labwarden.runtime.models.chat import Chat, ChatOptions, Prompt
from labwarden.runtime.models.hooks import keep_anyio_off_threads, need_hooks
from labwarden.runtime.models.prices import SCRIPTED, Price, Tariff, check_price
from labwarden.runtime.models.schema import insist_on_units
from labwarden.runtime.models.wire import Wire
from labwarden.runtime.replay.call import Scope, current_scope

T = TypeVar("T")
os.environ.setdefault("PYDANTIC_AI_NO_VERSION_CHECK", "1")  # a run contacts its model and nothing else
keep_anyio_off_threads()
need_hooks("pydantic-ai-slim", "pydantic_ai.models:Model", "_run_scope", "_start_request_deadline")


def _build(name: str, base_url: str | None, api_key: str | None) -> models.Model:
    try:
        if base_url is None:
            return models.infer_model(name)
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        # With no key given, the client would send OPENAI_API_KEY to a server that is not OpenAI's.
        provider = OpenAIProvider(base_url=base_url, api_key=api_key or "none")
        name = name.removeprefix("openai-chat:").removeprefix("openai:")
        # The server could be anyone's, and DeepSeek's and Kimi's reject a forced tool call.
        return OpenAIChatModel(name, provider=provider, profile={"supports_forced_tool_choice": False})
    except (RuntimeError, ImportError, ValueError) as error:
        raise BadInput(f"The model {name} cannot be used: {error}") from None


def check_name(name: str, base_url: str | None) -> None:
    if base_url is not None:
        if urlsplit(base_url).scheme not in ("http", "https") or not urlsplit(base_url).hostname:
            raise BadInput(f"{base_url!r} is not a server's address. Write it as http://localhost:8080/v1.")
    elif name != "test" and ":" not in name:
        raise BadInput(f"{name!r} names no provider. Write it as openai:{name}, or give base_url= for your own server.")


def _version_of(model: models.Model | str) -> str:
    if isinstance(model, str):
        return model
    script = vars(model).get("function")
    return f"{model.system}:{model.model_name}" + (f"@{source_version(script)}" if script else "")


class Model(WrapperModel):
    """Await it in an agent, hold a `chat` with it, or give it to `pydantic_ai.Agent`."""

    _answers_requests_itself = True

    def __init__(
        self,
        model: models.Model | str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        name: str = "model",
        instructions: str | None = None,
        settings: Mapping[str, object] | None = None,
        price: Price | None = None,
        retry: int | Retry = RETRIES,
        timeout: float | str | None = TIMEOUT,
        corrections: int = CORRECTIONS,
    ) -> None:
        models.Model.__init__(self)
        if not isinstance(model, str | models.Model):
            raise BadInput(f"lw.model takes a name such as 'openai:gpt-5', or a pydantic-ai model, not {model!r}.")
        if isinstance(model, str):
            check_name(model, base_url)
        if (base_url and not isinstance(model, str)) or (api_key and not base_url):
            raise BadInput(
                "base_url= and api_key= go together with a model's name. Otherwise set them on its provider."
            )
        if not isinstance(corrections, int) or corrections < 0:
            raise BadInput(f"`corrections` is a count of zero or more, not {corrections!r}.")
        self.name, self._instructions, self._corrections = name, instructions, corrections
        self._given: models.Model | str = model._given if isinstance(model, Model) else model
        self._server: tuple[str | None, str | None] = model._server if isinstance(model, Model) else (base_url, api_key)
        self._defaults = {**(getattr(self._given, "settings", None) or {}), **(settings or {})}
        self._price = check_price(price)
        self._tariffs: dict[str | None, Tariff] = {}
        self._others: dict[str, models.Model] = {}
        self._tool = ModelTool(name, _version_of(self._given), retry, timeout)

    @cached_property
    def wrapped(self) -> models.Model:  # type: ignore[override]
        """Built on first use, so that a lab's file loads and a chat replays with no key set."""
        return _build(self._given, *self._server) if isinstance(self._given, str) else self._given

    def __repr__(self) -> str:
        return f"<model {self.name}: {self._tool.version}>"

    __hash__ = object.__hash__
    __eq__ = object.__eq__

    # In an agent.

    def chat(
        self,
        instructions: str | None = None,
        *,
        tools: Sequence[Tool[object]] = (),
        settings: Mapping[str, object] | None = None,
        max_steps: int = 25,
    ) -> Chat:
        """A conversation. The model may call `tools`, through the gate, in up to `max_steps` requests a turn."""
        return Chat(self, instructions or self._instructions, tools, settings, max_steps)

    @overload
    def __call__(
        self, prompt: Prompt, output: type[T], **options: Unpack[ChatOptions]
    ) -> Coroutine[object, None, T]: ...
    @overload
    def __call__(
        self, prompt: Prompt, output: object = ..., **options: Unpack[ChatOptions]
    ) -> Coroutine[object, None, Any]: ...
    def __call__(
        self, prompt: Prompt, output: object = str, **options: Unpack[ChatOptions]
    ) -> Coroutine[object, None, Any]:
        """One question, answered as text or as `output`. It takes the options of `chat`."""
        current_scope(f"The model {self.name}")
        return self.chat(**options)(prompt, output)

    async def _exchange(
        self,
        scope: Scope,
        messages: Sequence[ai.ModelMessage],
        transcript: Transcript,
        settings: Mapping[str, object],
        parameters: models.ModelRequestParameters,
        is_chat: bool = False,
    ) -> Reply:
        """One request, as one effect."""
        settings, shown = {**self._defaults, **settings}, translation.shown_to_model(parameters)
        count = len(messages)  # a chat's list grows, and copying it here would make replay quadratic

        async def send(call: ModelCall) -> Reply:
            wire = Wire(call, model := self._client(call.changes.get("model")), shown, is_chat)
            # Retries are ours, so that each attempt is on record.
            chosen: Any = {**settings, **call.changes.get("settings", {}), "max_retries": 0}
            history = wire.history(list(messages[:count]))
            try:
                if model.system in SCRIPTED:
                    return wire.reply(await model.request(history, chosen, wire.parameters))
                history = model.prepare_messages(history, wire.parameters) if is_chat else history
                return wire.reply(await on_lasting_loop(model.request(history, chosen, wire.parameters)))
            except Exception as error:
                raise translation.translated(error, model.model_name) from None

        fixed = [part.content for part in shown.instruction_parts or () if not part.dynamic]
        fixed += [part.content for part in messages[0].parts if isinstance(part, ai.SystemPromptPart)]
        described = translation.describe_request(settings, shown)
        return await ModelCall(scope, self._tool, transcript, described, send, self._tariff, "\n".join(fixed)).reply()

    # On the host's loop, and only for a live request.

    def _client(self, other: str | None) -> models.Model:
        """A fork's other model is asked of the same server, unless it names another provider."""
        if other is not None and other not in self._others:
            provider, _, name = other.partition(":")
            given: Any = self._given
            if getattr(given, "provider", None) and given.system == provider.removesuffix("-chat"):
                self._others[other] = type(given)(name, provider=given.provider)
            else:
                self._others[other] = _build(other, *self._server)
        return self.wrapped if other is None else self._others[other]

    def _tariff(self, other: str | None) -> Tariff:
        if other not in self._tariffs:
            given, url, price = other or self._given, self._server[0], None if other else self._price
            if not isinstance(given, str):
                tariff = Tariff(given.model_name, given.system, given.base_url, price)
            elif url is not None and not given.startswith(("openai:", "openai-chat:")):
                tariff = Tariff(given, None, url, price)
            else:
                provider, _, name = given.partition(":")
                provider = provider.removeprefix("gateway/").removesuffix("-chat").removesuffix("-responses")
                tariff = Tariff(name, provider, url, price)
            self._tariffs[other] = tariff
        return self._tariffs[other]

    # What `pydantic_ai.Agent` calls, on the agents' loop, where no connection or clock may be touched.

    async def request(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: models.ModelRequestParameters,
    ) -> ai.ModelResponse:
        scope, parameters = current_scope(f"The model {self.name}"), model_request_parameters
        if parameters.native_tools:
            raise BadInput("A provider's own tools act where the gate cannot see. Give the model an @lw.tool instead.")
        if self._instructions:
            parts = [ai.InstructionPart(self._instructions), *(parameters.instruction_parts or ())]
            parameters = replace(parameters, instruction_parts=parts)

        async def ask(feedback: list[str]) -> Reply:
            history = (*messages, *(ai.ModelRequest([ai.UserPromptPart(text)]) for text in feedback))
            transcript = transcribe(scope.session, history, translation.describe_message, translation.contents_of)
            return await self._exchange(scope, history, transcript, model_settings or {}, parameters)

        tools = {name: tool.parameters_json_schema for name, tool in parameters.tool_defs.items()}
        outputs = [tool.parameters_json_schema for tool in parameters.output_tools]
        outputs += [parameters.output_object.json_schema] if parameters.output_object else []
        reply = await insist_on_units(ask, tools, outputs, self._corrections, self.name)
        return translation.response_of(reply, self.model_name)

    @contextlib.asynccontextmanager
    async def request_stream(
        self,
        messages: list[ai.ModelMessage],
        model_settings: ModelSettings | None,
        model_request_parameters: models.ModelRequestParameters,
        run_context: object = None,
    ) -> AsyncIterator[models.StreamedResponse]:
        """An agent sees only what is recorded, so the stream is the whole reply at once."""
        response = await self.request(messages, model_settings, model_request_parameters)
        yield models.CompletedStreamedResponse(
            response, model_request_parameters=model_request_parameters, replay_events=True
        )

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        return None

    def _run_scope(self) -> contextlib.AbstractAsyncContextManager[None]:
        return contextlib.nullcontext()

    def _start_request_deadline(self, model_settings: ModelSettings | None, *, stream: bool) -> None:
        return None


def model(model: models.Model | str, /, **options: Unpack[ModelOptions]) -> Model:
    """A language model, by pydantic-ai's name for it or as its object. docs/models.md describes the options."""
    return Model(model, **options)
