"""The protocol's operations. The SDK maps JSON-RPC, REST and version 0.3 onto these."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Container
from typing import Any

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events.event_queue import Event
from a2a.server.request_handlers.request_handler import RequestHandler
from a2a.utils import errors
from a2a.utils import task as paging
from a2a.utils.constants import DEFAULT_LIST_TASKS_PAGE_SIZE, INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import HistoryLengthConfig
from google.protobuf.message import Message

from labwarden.connect.a2a.server.callers import Caller
from labwarden.connect.a2a.server.guard import Visit
from labwarden.connect.a2a.server.intake import Intake, check_message
from labwarden.connect.a2a.server.push import Push
from labwarden.connect.a2a.server.tasks import Tasks
from labwarden.connect.a2a.server.view import ASKING, TaskView, Update
from labwarden.errors import BadInput
from labwarden.runs.lifecycle import cancel

_CANCEL_PATIENCE = 20  # seconds; a started world-changing call may take longer, and the task then ends later
_AT_REST = TERMINAL_TASK_STATES | INTERRUPTED_TASK_STATES


def _state_after(update: Update) -> int | None:
    return update.status.state if isinstance(update, types.TaskStatusUpdateEvent) else None


class Handler(RequestHandler):
    def __init__(self, tasks: Tasks, intake: Intake, push: Push) -> None:
        self._tasks = tasks
        self._intake = intake
        self._push = push
        #: The context, state and time of tasks that have ended, so that a list need not read them again.
        self._ended: dict[str, tuple[str, int, int]] = {}

    def _caller(self, params: Message, context: ServerCallContext, scope: str) -> Caller:
        visit: Visit = context.state["auth"]
        with visit.noting_denials():
            visit.caller.require(scope)
        validate_proto_required_fields(params)
        return visit.caller

    def own_task(self, caller: Caller, task_id: str) -> TaskView:
        """Somebody else's task looks the same as one that does not exist."""
        view = self._tasks.find(task_id)
        if view is None or view.caller != caller.name:
            raise errors.TaskNotFoundError(f"You have no task {task_id!r:.80}. ListTasks gives yours.")
        return view

    def _receive(self, params: types.SendMessageRequest, context: ServerCallContext) -> tuple[Caller, TaskView]:
        caller, configuration = self._caller(params, context, "tasks.start"), params.configuration
        check_message(params.message)
        paging.validate_history_length(configuration)
        wants_push = configuration.HasField("task_push_notification_config")
        with context.state["auth"].noting_denials():
            if wants_push:
                caller.require("tasks.push")
                self._push.check(configuration.task_push_notification_config)
            if params.message.task_id:
                view = self.own_task(caller, params.message.task_id)
                self._intake.answer(caller, view, params)
            else:
                view = self._intake.start(caller, params)
        if wants_push:
            self._push.add(caller, view, configuration.task_push_notification_config)
        return caller, view

    def _shown(self, caller: Caller, view: TaskView, history: HistoryLengthConfig | None = None) -> types.Task:
        return paging.apply_history_length(view.task(caller.may("artifacts.read")), history)

    async def _until(self, view: TaskView, states: Container[int]) -> None:
        with self._tasks.following(view) as updates:
            while view.status.state not in states:
                await updates.get()

    async def _stream(
        self, caller: Caller, view: TaskView, last: Container[int], history: HistoryLengthConfig | None
    ) -> AsyncGenerator[Event]:
        """The task as it is now, then every update with no gap."""
        with self._tasks.following(view) as updates:
            state: int | None = view.status.state
            yield self._shown(caller, view, history)
            while state not in last:
                state = _state_after(update := await updates.get())
                if state is not None or caller.may("artifacts.read"):
                    yield update

    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task | types.Message:
        caller, view = self._receive(params, context)
        if not params.configuration.return_immediately:
            await self._until(view, _AT_REST)
            if view.reply is not None and caller.may("artifacts.read"):
                return view.reply
        return self._shown(caller, view, params.configuration)

    async def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        caller, view = self._receive(params, context)
        stream = self._stream(caller, view, {*TERMINAL_TASK_STATES, ASKING}, params.configuration)
        async with contextlib.aclosing(stream):
            async for event in stream:
                yield event

    async def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event]:
        caller = self._caller(params, context, "tasks.read")
        if (view := self.own_task(caller, params.id)).ended:
            raise errors.UnsupportedOperationError(f"Task {view.id} has ended. GetTask gives its result.")
        async with contextlib.aclosing(self._stream(caller, view, TERMINAL_TASK_STATES, None)) as stream:
            async for event in stream:
                yield event

    async def on_get_task(self, params: types.GetTaskRequest, context: ServerCallContext) -> types.Task:
        caller = self._caller(params, context, "tasks.read")
        paging.validate_history_length(params)
        return self._shown(caller, self.own_task(caller, params.id), params)

    async def on_cancel_task(self, params: types.CancelTaskRequest, context: ServerCallContext) -> types.Task:
        caller = self._caller(params, context, "tasks.cancel")
        if (view := self.own_task(caller, params.id)).ended:
            raise errors.TaskNotCancelableError(f"Task {view.id} has already ended.")
        with contextlib.suppress(BadInput):  # it has ended this moment, as the answer will show
            cancel(self._tasks.store, view.id, caller.person, None)
        self._tasks.wake(view.id)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._until(view, TERMINAL_TASK_STATES), _CANCEL_PATIENCE)
        return self._shown(caller, view)

    def _outline(self, run: str) -> tuple[str, int, int]:
        if run in self._ended:
            return self._ended[run]
        view = self._tasks.find(run)
        assert view is not None
        outline = view.context, view.status.state, view.status.timestamp.ToNanoseconds()
        return self._ended.setdefault(run, outline) if view.ended else outline

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        caller = self._caller(params, context, "tasks.read")
        size = params.page_size if params.HasField("page_size") else DEFAULT_LIST_TASKS_PAGE_SIZE
        paging.validate_page_size(size)
        paging.validate_history_length(params)
        found, since = [], params.status_timestamp_after.ToNanoseconds()
        for run in [run for run, _, owner in self._tasks.all() if owner[0] == caller.name]:
            in_context, state, at = self._outline(run)
            if params.context_id in ("", in_context) and params.status in (0, state) and at >= since:
                found.append((at, run))
        rest = sorted(found, reverse=True)
        if params.page_token:
            if (cursor := paging.decode_list_tasks_cursor(params.page_token)) is None:
                raise errors.InvalidParamsError("That is not a page token. Use the last answer's nextPageToken.")
            rest = [key for key in rest if key < (cursor.timestamp_ns or 0, cursor.task_id)]
        page = [self._shown(caller, self.own_task(caller, run), params) for _, run in rest[:size]]
        for task in () if params.include_artifacts else page:
            task.ClearField("artifacts")
        token = paging.encode_list_tasks_cursor(paging.ListTasksCursor(*rest[size - 1])) if rest[size:] else ""
        return types.ListTasksResponse(tasks=page, next_page_token=token, page_size=size, total_size=len(found))

    def _pushed(self, params: Any, context: ServerCallContext) -> tuple[Caller, TaskView]:
        self._push.require()
        caller = self._caller(params, context, "tasks.push")
        return caller, self.own_task(caller, params.task_id)

    async def on_create_task_push_notification_config(
        self, params: types.TaskPushNotificationConfig, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        return self._push.add(*self._pushed(params, context), params)

    async def on_get_task_push_notification_config(
        self, params: types.GetTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> types.TaskPushNotificationConfig:
        for config in self._push.configs(self._pushed(params, context)[1]):
            if config.id == params.id:
                return config
        raise errors.TaskNotFoundError(f"The task has no push configuration {params.id!r:.80}.")

    async def on_list_task_push_notification_configs(
        self, params: types.ListTaskPushNotificationConfigsRequest, context: ServerCallContext
    ) -> types.ListTaskPushNotificationConfigsResponse:
        configs = self._push.configs(self._pushed(params, context)[1])
        return types.ListTaskPushNotificationConfigsResponse(configs=configs)

    async def on_delete_task_push_notification_config(
        self, params: types.DeleteTaskPushNotificationConfigRequest, context: ServerCallContext
    ) -> None:
        self._push.remove(*self._pushed(params, context), params.id)

    async def on_get_extended_agent_card(
        self, params: types.GetExtendedAgentCardRequest, context: ServerCallContext
    ) -> types.AgentCard:
        raise errors.UnsupportedOperationError("The public card says everything. There is no extended one.")
