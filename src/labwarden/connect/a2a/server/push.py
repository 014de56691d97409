"""Push notifications, to allow-listed addresses only. Each gets the task as it is, then its updates in order."""

from __future__ import annotations

import asyncio
import contextlib
import hashlib
import json
import logging
from pathlib import Path

import httpx
from a2a.types import Task, TaskArtifactUpdateEvent, TaskPushNotificationConfig
from a2a.utils.constants import A2A_JSON_MEDIA_TYPE, TERMINAL_TASK_STATES
from a2a.utils.errors import InvalidParamsError, PushNotificationNotSupportedError
from a2a.utils.proto_utils import to_stream_response
from google.protobuf.json_format import MessageToDict, MessageToJson, Parse

from labwarden.connect.a2a.server.callers import Caller
from labwarden.connect.a2a.server.tasks import Tasks
from labwarden.connect.a2a.server.view import TaskView, Update
from labwarden.connect.web import may_use_proxy
from labwarden.ledger.keys import write_durably
from labwarden.ledger.kinds.lab import A2APushRecord
from labwarden.trust.bounds import uri_is_under

_MOST = 10  # addresses for one task
_WAITS = (0, 0.5, 2, 8, 30)  # seconds before each try at a delivery

log = logging.getLogger("labwarden.a2a")


class Push:
    """The ledger says who asked for updates and where. Their credentials are kept beside it, as secrets are."""

    def __init__(self, tasks: Tasks, allowed: list[str]) -> None:
        self._tasks = tasks
        self._allowed = allowed
        self._senders: dict[tuple[str, str], asyncio.Task[None]] = {}
        #: By whether they go through the site's proxy.
        self._clients: dict[bool, httpx.AsyncClient] = {}

    def require(self) -> None:
        if not self._allowed:
            raise PushNotificationNotSupportedError("This lab sends no push notifications. Subscribe to the task.")

    def check(self, config: TaskPushNotificationConfig) -> None:
        self.require()
        if not uri_is_under(config.url, self._allowed):
            raise InvalidParamsError(f"{config.url!r:.200} is not an address that this lab pushes to. Ask its owner.")
        if not all(text.isascii() and text.isprintable() for text in _headers(config).values()):
            raise InvalidParamsError("A push token and its credentials must be printable ASCII.")

    def _current(self) -> dict[tuple[str, str], A2APushRecord]:
        records = self._tasks.chain.refresh().of_kind(A2APushRecord)
        return {key: data for key, data in {(d["task"], d["id"]): d for d in records}.items() if data["url"]}

    def _file(self, task: str, config_id: str) -> Path:
        name = hashlib.sha256(json.dumps([task, config_id]).encode()).hexdigest()
        return self._tasks.store.folder / "push" / name

    def _read(self, data: A2APushRecord) -> TaskPushNotificationConfig:
        config = TaskPushNotificationConfig()
        with contextlib.suppress(OSError):
            Parse(self._file(data["task"], data["id"]).read_text(), config, ignore_unknown_fields=True)
        config.task_id, config.id, config.url = data["task"], data["id"], data["url"] or ""
        return config

    def configs(self, view: TaskView) -> list[TaskPushNotificationConfig]:
        return [self._read(data) for (task, _), data in self._current().items() if task == view.id]

    def add(self, caller: Caller, view: TaskView, config: TaskPushNotificationConfig) -> TaskPushNotificationConfig:
        self.check(config)
        config.task_id, config.id = view.id, config.id or view.id
        if config in (others := self.configs(view)):
            return config
        if len([other for other in others if other.id != config.id]) >= _MOST:
            raise InvalidParamsError(f"A task may have {_MOST} push addresses. Delete one first.")
        write_durably(self._file(view.id, config.id), MessageToJson(config).encode())
        asked: A2APushRecord = {"kind": "a2a-push", "task": view.id, "id": config.id, "url": config.url}
        asked.update({"artifacts": caller.may("artifacts.read"), **caller.person.signature()})
        self._begin(view, self._tasks.store.tell(asked).data)
        return config

    def remove(self, caller: Caller, view: TaskView, config_id: str) -> None:
        if (view.id, config_id) in self._current():
            self._tasks.store.tell(
                {"kind": "a2a-push", "task": view.id, "id": config_id, "url": None, **caller.person.signature()}
            )
            self._file(view.id, config_id).unlink(missing_ok=True)
            self._stop(view.id, config_id)

    def take_up(self) -> None:
        """After a restart, whoever has not had a task's last update gets the task as it is now."""
        for data in self._current().values():
            if not data.get("done") and (view := self._tasks.find(data["task"])):
                self._begin(view, data)

    def _stop(self, task: str, config_id: str) -> None:
        if sender := self._senders.pop((task, config_id), None):
            sender.cancel()

    def _begin(self, view: TaskView, data: A2APushRecord) -> None:
        key = (view.id, data["id"])
        self._stop(*key)
        if not uri_is_under(data["url"] or "", self._allowed):  # the list may have changed since
            return
        queue: asyncio.Queue[Update | Task] = asyncio.Queue()
        queue.put_nowait(view.task(data["artifacts"]))
        stop_listening = self._tasks.listen(view, queue.put_nowait)
        self._senders[key] = asyncio.ensure_future(self._send_all(queue, data))
        self._senders[key].add_done_callback(lambda _: stop_listening())

    async def _send_all(self, queue: asyncio.Queue[Update | Task], data: A2APushRecord) -> None:
        config = self._read(data)
        while True:
            event = await queue.get()
            if isinstance(event, TaskArtifactUpdateEvent):
                if data["artifacts"]:
                    await self._send(config, event)
            elif event.status.state not in TERMINAL_TASK_STATES:
                await self._send(config, event)
            else:
                if await self._send(config, event):
                    self._tasks.store.tell({**data, "done": True})  # it gets a header of its own
                del self._senders[data["task"], data["id"]]
                return

    async def _send(self, config: TaskPushNotificationConfig, event: Update | Task) -> bool:
        """A redirect is not followed, since it could lead off the list."""
        if (proxied := may_use_proxy(config.url)) not in self._clients:
            self._clients[proxied] = httpx.AsyncClient(timeout=10, follow_redirects=False, trust_env=proxied)
        http = self._clients[proxied]
        body, problem = json.dumps(MessageToDict(to_stream_response(event))), ""
        for wait in _WAITS:
            await asyncio.sleep(wait)
            try:
                async with http.stream("POST", config.url, content=body, headers=_headers(config)) as response:
                    problem = f"it answered {response.status_code}"
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                problem = repr(error)
                continue
            if response.is_success:
                return True
            if response.status_code < 500 and response.status_code != 429:
                break
        log.warning("An update of task %s did not reach %r: %s.", config.task_id, config.url, problem)
        return False

    async def close(self) -> None:
        for key in list(self._senders):
            self._stop(*key)
        for http in self._clients.values():
            await http.aclose()


def _headers(config: TaskPushNotificationConfig) -> dict[str, str]:
    headers = {"Content-Type": A2A_JSON_MEDIA_TYPE}
    if config.token:
        headers["X-A2A-Notification-Token"] = config.token
    if config.authentication.credentials:
        headers["Authorization"] = f"{config.authentication.scheme or 'Bearer'} {config.authentication.credentials}"
    return headers
