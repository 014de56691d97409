"""One task at one provider, from the first message to its result, through restarts of either side."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import threading
import time
from collections.abc import AsyncIterator, Mapping

import httpx
import jsonschema
from a2a import types
from a2a.client import A2AClientError, Client
from a2a.utils.constants import TERMINAL_TASK_STATES
from a2a.utils.errors import A2AError, UnsupportedOperationError
from google.protobuf.json_format import ParseError

from labwarden.connect.a2a import EXTENSION, parts
from labwarden.connect.a2a.client import failures, payloads
from labwarden.connect.a2a.client.failures import asked_to_wait, never_arrived, refusal_in, status_of
from labwarden.connect.a2a.client.provider import Provider, client_for
from labwarden.connect.a2a.client.questions import Asked, get_answer
from labwarden.connect.a2a.registry import Registry, extension_of, skills_of
from labwarden.errors import NotDone, suggest
from labwarden.runtime.calls.context import CallContext
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

State = types.TaskState
_PARTIAL = "partial:"
_CANCEL_PATIENCE = 30  # seconds
_LONGEST_POLL = 15  # seconds between looks at a long task that cannot be streamed


class Exchange:
    def __init__(
        self, context: CallContext, provider: Provider, turn: int, skill: str | None, use: str | None, patience: float
    ) -> None:
        self._context = context
        self._provider = provider
        self._url = provider.url
        self._turn = turn
        self._wanted = skill
        self._use = use
        self._patience = patience
        handle = context.handle or {}
        self._task = types.Task(id=handle.get("task") or "")
        #: Whether the provider may have had the first message.
        self._maybe_sent = bool(handle.get("sent"))
        self._reply: types.Message | None = None
        self._answered: set[str] = set()
        self._card: types.AgentCard | None = None
        self._began = time.monotonic()
        self._failing_since: float | None = None
        self._settled_in = threading.Event()
        self._cancel_sent = threading.Event()

    async def run(self, values: Mapping[str, object]) -> object:
        if self._context.handle is None:
            self._save()
        try:
            async with self._provider.http() as self._http:
                self._context.on_cancel(self._forward_cancel)
                await self._persist(values)
                return payloads.check_result(self._result, self._skill, self._url)
        except failures.RemoteFailure as failure:
            if self._task.id and self._task.status.state not in TERMINAL_TASK_STATES and not self._context.cancelled:
                await self._cancel(patience=5)  # nobody will collect it
            if isinstance(failure, NotDone):
                self._context.charge(dict.fromkeys(self._context.call.estimate, 0))
            elif self._context.call.changes_world:
                failure.falls_back = False
            raise
        finally:
            self._settled_in.set()

    async def _persist(self, values: Mapping[str, object]) -> None:
        """A provider that drops out is tried again for `patience` seconds."""
        pause = 0.05
        while True:
            wait = None
            try:
                return await self._advance(values)
            except (failures.Unreachable, failures.CardRefused, failures.NotAccepted) as error:
                if not self._maybe_sent:
                    raise
                problem, is_final = str(error), not isinstance(error, failures.Unreachable)
            except (A2AError, httpx.HTTPError, ParseError, ValueError) as error:
                refusal, wait = refusal_in(error), asked_to_wait(error)
                if refusal and not self._maybe_sent:
                    raise failures.NotAccepted(f"{self._url} refused the task: {refusal}") from None
                # In these two cases the task goes on there, so another provider would repeat its work.
                if status_of(error) in (401, 403):
                    raise failures.Detached(f"{self._url} no longer lets us follow its task: {refusal}") from None
                if wait is not None and self._maybe_sent:
                    await asyncio.sleep(wait)
                    continue
                problem = refusal or str(error) or type(error).__name__
                is_final = refusal is not None or (wait or 0) > self._patience
            self._failing_since = self._failing_since or time.monotonic()
            if is_final or time.monotonic() - self._failing_since > self._patience:
                if not self._maybe_sent:
                    raise failures.Unreachable(f"{self._url} did not take the task: {problem}")
                raise failures.ProviderLost(f"Lost task {self._task.id or '(no id yet)'} at {self._url}: {problem}")
            await asyncio.sleep(wait or (pause := min(pause * 2, 2)))

    async def _advance(self, values: Mapping[str, object]) -> None:
        if self._card is None:
            self._card = await self._read_card()
        client = client_for(self._http, self._card)
        if not self._task.id and self._reply is None:
            await self._start(client, values)
        while self._reply is None and self._task.status.state not in TERMINAL_TASK_STATES:
            question = self._open_question()
            if self._context.cancelled and (question or not self._context.call.changes_world):
                await asyncio.to_thread(self._cancel_sent.wait, _CANCEL_PATIENCE)
                raise failures.Cancelled("the agent stopped waiting for it")
            await (self._answer(client, question) if question else self._follow(client))
        self._result = await payloads.read_value(self._content(), self._provider, self._http, self._context.folder)

    async def _fetch_card(self, http: httpx.AsyncClient) -> tuple[types.AgentCard, Row]:
        registry = Registry(self._context.call.session.chain)
        return await self._provider.card(http, registry, {"by": self._context.run, "via": "run"})

    async def _read_card(self) -> types.AgentCard:
        card, described = await self._fetch_card(self._http)
        offered = skills_of(described)
        tagged = [skill for skill in offered.values() if self._wanted in (None, *skill["tags"])]
        self._extension = extension_of(described)
        if self._wanted in offered or len(tagged) == 1:
            self._skill = offered.get(self._wanted or "") or tagged[0]
        elif self._wanted is None and not self._extension:  # such an agent picks its skill by itself
            self._skill = {"input_schema": {}, "output_schema": {}}
        else:
            problem = f"has no skill {self._wanted!r}" if self._wanted else "has several skills, so give `skill=`"
            raise failures.NotAccepted(f"{self._url} {problem}. {suggest(self._wanted or '', offered)}")
        return card

    def _message(self, key: str, content: list[types.Part], **about: object) -> types.Message:
        message_id = hashlib.sha256(f"{self._context.key}/{self._turn}/{key}".encode()).hexdigest()[:32]
        message = types.Message(message_id=message_id, role=types.Role.ROLE_USER, parts=content)
        message.metadata.update(parts.marked(**about))
        message.extensions.extend([EXTENSION] if self._extension else [])
        return message

    def _save(self) -> None:
        where = {"provider": self._url, "turn": self._turn}
        self._context.save_handle({**where, "sent": self._maybe_sent, "task": self._task.id or None})

    async def _start(self, client: Client, values: Mapping[str, object]) -> None:
        call, was_sent = self._context.call, self._maybe_sent
        if self._context.cancelled:
            raise (failures.Cancelled if was_sent else failures.NotAccepted)("the agent stopped waiting for it")
        if was_sent and call.changes_world and self._extension.get("repeated_ids") != "same-task":
            raise failures.ProviderLost(f"{self._url} may have had the task, and might do a repeat of it twice.")
        start = call.session.journal.start
        served = start.get("a2a")  # this run is itself somebody's task
        message = self._message(
            "start",
            payloads.request_parts(values, call.tool.schema, self._skill, self._url),
            skill=self._skill.get("id"),
            use=self._use or (served and served["use"]) or None,
            delegation=[*served["delegation"], start["requester"]] if served else None,
        )
        if self._extension:  # others may refuse ids that they did not make
            message.context_id = served["context"] if served else self._context.run
            message.reference_task_ids.extend([self._context.run] if served else [])
        self._maybe_sent = True
        if not self._context.handle["sent"]:
            self._save()
        try:
            await self._take(client.send_message(types.SendMessageRequest(message=message)))
        except A2AError as error:
            if not self._task.id and (refusal_in(error) or never_arrived(error)):
                self._maybe_sent = was_sent
            raise
        if not self._task.id and self._reply is None:
            raise A2AClientError("it answered with neither a task nor a message")

    async def _take(self, events: AsyncIterator[types.StreamResponse]) -> None:
        """Until the stream ends, or we have something to do."""
        async with contextlib.aclosing(events):  # type: ignore[type-var]
            while event := await self._next(events):
                self._hear(event)
                if self._reply or self._task.status.state in TERMINAL_TASK_STATES or self._open_question():
                    return

    async def _next(self, events: AsyncIterator[types.StreamResponse]) -> types.StreamResponse | None:
        if self._task.id:
            return await anext(events, None)
        first = asyncio.ensure_future(anext(events, None))
        try:
            return await asyncio.shield(first)
        except asyncio.CancelledError:  # the task may have started, and only its id lets us cancel it
            with contextlib.suppress(Exception):
                if event := await asyncio.wait_for(first, 15):
                    self._hear(event)
            raise

    def _hear(self, event: types.StreamResponse) -> None:
        self._failing_since, task, known = None, self._task, self._task.id
        match event.WhichOneof("payload"):
            case "message":
                self._reply = event.message
            case "task":
                task.CopyFrom(event.task)
                self._report(task)
            case "status_update":
                task.id = event.status_update.task_id
                task.status.CopyFrom(event.status_update.status)
                self._report(event.status_update)
            case "artifact_update":
                self._add_artifact(event.artifact_update)
        task.id = known or task.id
        if task.id and not known:
            self._save()
        if task.id:
            self._settled_in.set()

    def _report(self, update: types.Task | types.TaskStatusUpdateEvent) -> None:
        progress, note = parts.ours(update).get("progress"), parts.text_of(update.status.message.parts)
        fraction = progress.get("fraction") if isinstance(progress, dict) else None
        if update.status.state not in TERMINAL_TASK_STATES and (note or fraction is not None):
            self._context.progress(fraction if isinstance(fraction, int | float) else None, note)

    def _add_artifact(self, update: types.TaskArtifactUpdateEvent) -> None:
        piece = update.artifact
        held = next((one for one in self._task.artifacts if one.artifact_id == piece.artifact_id), None)
        if held is not None and update.append:
            held.parts.extend(piece.parts)
        else:
            (self._task.artifacts.add() if held is None else held).CopyFrom(piece)
        if piece.artifact_id.startswith(_PARTIAL) and piece.parts and parts.kind_of(piece.parts[0]) in ("text", "data"):
            first = piece.parts[0]
            self._context.progress(partial=first.text if parts.kind_of(first) == "text" else parts.read_data(first))

    async def _follow(self, client: Client) -> None:
        assert self._card is not None
        if self._card.capabilities.streaming:
            with contextlib.suppress(UnsupportedOperationError):  # it has ended meanwhile
                await self._take(client.subscribe(types.SubscribeToTaskRequest(id=self._task.id)))
        if self._task.status.state not in TERMINAL_TASK_STATES and not self._open_question():
            await self._look(client)
            if self._task.status.state not in TERMINAL_TASK_STATES:
                await asyncio.sleep(min(0.5 + (time.monotonic() - self._began) / 20, _LONGEST_POLL))

    async def _look(self, client: Client) -> None:
        self._hear(types.StreamResponse(task=await client.get_task(types.GetTaskRequest(id=self._task.id))))

    def _open_question(self) -> Asked | None:
        status = self._task.status
        key = f"{self._task.id}/{status.message.message_id or status.timestamp.ToNanoseconds()}"
        if status.state != State.TASK_STATE_INPUT_REQUIRED or key in self._answered:
            return None
        more = parts.ours(status.message).get("question")
        more = more if isinstance(more, dict) else {}
        try:
            jsonschema.Draft202012Validator.check_schema(schema := more.get("schema") or {})
        except jsonschema.SchemaError:
            schema = {}
        return {
            "id": key,
            "theirs": more.get("id"),
            "text": parts.text_of(status.message.parts) or "The provider needs more input.",
            "choices": more["choices"] if isinstance(more.get("choices"), list) else None,
            "schema": schema if isinstance(schema, dict) and schema else None,
            "details": more.get("details"),
        }

    async def _answer(self, client: Client, question: Asked) -> None:
        value = plain(encode(await get_answer(self._context, self._url, question)))
        content = parts.text_part(value) if isinstance(value, str) else parts.data_part(value)
        message = self._message(question["id"], [content], question=question["theirs"])
        message.task_id, message.context_id = self._task.id, self._task.context_id
        self._answered.add(question["id"])
        try:
            await self._take(client.send_message(types.SendMessageRequest(message=message)))
        except A2AError as error:
            self._answered.discard(question["id"])
            if (refusal := refusal_in(error)) is None:
                raise
            await self._look(client)  # a person there may have answered first
            if self._open_question() == question:
                raise failures.Declined(f"{self._url} refused the answer {json.dumps(value):.80}: {refusal}") from None

    def _content(self) -> list[types.Part]:
        if self._reply is not None:
            return list(self._reply.parts)
        status = self._task.status
        said = f"Task {self._task.id} at {self._url}", parts.text_of(status.message.parts)[:2000] or "no reason given"
        if status.state == State.TASK_STATE_FAILED:
            raise failures.TaskFailed("{} failed: {}".format(*said))
        if status.state == State.TASK_STATE_CANCELED and self._context.cancelled:
            raise failures.Cancelled(f"{said[0]} was cancelled")
        if status.state != State.TASK_STATE_COMPLETED:
            raise failures.Declined("{} was stopped there: {}".format(*said))
        results = [one for one in self._task.artifacts if not one.artifact_id.startswith(_PARTIAL)]
        if self._extension and not results:
            raise failures.BadResult(f"{said[0]} completed, and its result is withheld. Get the scope artifacts.read.")
        return [part for one in results for part in one.parts] or list(status.message.parts)

    def _forward_cancel(self) -> None:
        """In a thread of its own, which a process waits for before it exits."""
        try:
            if self._task.id or (self._settled_in.wait(_CANCEL_PATIENCE) and self._task.id):
                asyncio.run(self._cancel(_CANCEL_PATIENCE))
        finally:
            self._cancel_sent.set()

    async def _cancel(self, patience: float) -> None:
        with contextlib.suppress(A2AError, failures.RemoteFailure, ParseError, TimeoutError):
            async with asyncio.timeout(patience), self._provider.http() as http:
                card = self._card if self._card is not None else (await self._fetch_card(http))[0]
                while True:
                    try:
                        await client_for(http, card).cancel_task(types.CancelTaskRequest(id=self._task.id))
                        break
                    except A2AError as error:
                        if (wait := asked_to_wait(error)) is None:
                            raise
                        await asyncio.sleep(wait)
