"""A run's records as an A2A task. Stored tasks and live streams come from this one fold, so they agree."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator

from a2a.types import (
    Artifact,
    Message,
    Part,
    Role,
    Task,
    TaskArtifactUpdateEvent,
    TaskState,
    TaskStatus,
    TaskStatusUpdateEvent,
)
from google.protobuf.json_format import MessageToDict, Parse

from labwarden.connect.a2a import EXTENSION, Reply, parts
from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.lab import A2AAnswerRecord
from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import RequestRecord, RunRecord, StartRecord, StatusRecord
from labwarden.ledger.store import Store
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.files import File
from labwarden.values.packing import unpack

Update = TaskStatusUpdateEvent | TaskArtifactUpdateEvent

WORKING = TaskState.TASK_STATE_WORKING
ASKING = TaskState.TASK_STATE_INPUT_REQUIRED
#: The protocol's state for "a person at the provider must act", such as by approving.
HELD = TaskState.TASK_STATE_AUTH_REQUIRED
RESULT = "result"
_ENDINGS = {
    "completed": TaskState.TASK_STATE_COMPLETED,
    "failed": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
_LARGEST_INLINE = 1 << 20  # bytes; a larger file is given as an address


class TaskView:
    def __init__(self, store: Store, start: StartRecord, url: str) -> None:
        self._store = store
        self._url = url
        self.id = start["chain"]
        self.skill = start["agent"]
        self.caller = start["requester"]
        self.about = start["a2a"]
        self.context: str = self.about["context"]
        #: The last record of the run that has been applied.
        self.seq = 0
        self.ended = False
        self.requests: dict[str, RequestRecord] = {}
        #: Set if the agent returned a `Reply`.
        self.reply: Message | None = None
        #: By digest, the files that the task has given out.
        self.files: dict[str, File] = {}
        self._history = [(start["at"], self._received(self.about["message"]))]
        self._artifacts: dict[str, Artifact] = {}
        self._subtasks: dict[str, Row] = {}
        self._providers: dict[str, str] = {}
        self._held_by: str | None = None
        self._is_ending = False
        self._updates = 0
        self.status = self._status(WORKING, start["at"], None)

    def _received(self, text: str) -> Message:
        message: Message = Parse(text, Message(), ignore_unknown_fields=True)
        message.task_id, message.context_id = self.id, self.context
        return message

    def _said(self, key: object, *content: Part, **about: object) -> Message:
        message = Message(
            message_id=f"{self.id}-{key}", task_id=self.id, context_id=self.context, role=Role.ROLE_AGENT, parts=content
        )
        if about:
            message.metadata.update(parts.marked(**about))
            message.extensions.append(EXTENSION)
        return message

    def _status(self, state: TaskState, at: float, message: Message | None) -> TaskStatus:
        status = TaskStatus(state=state, message=message)
        status.timestamp.FromMicroseconds(int(at * 1e6))
        return status

    def unpack(self, packed: Json) -> Json:
        return unpack(packed, self._store.blob)

    @property
    def question(self) -> RequestRecord | None:
        """The oldest that is open."""
        return next((request for request in self.requests.values() if request["type"] == "question"), None)

    def _state_now(self, note: str) -> tuple[TaskState, Message | None]:
        if question := self.question:
            return ASKING, self._ask(question)
        for request in self.requests.values():
            what = request.get("tool") or request["agent"]
            text = f"Waiting for a person at this lab to decide request {request['id']} ({request['type']}: {what})."
            about = {"id": request["id"], "kind": request["type"], "tool": request.get("tool")}
            return HELD, self._said(request["id"], parts.text_part(text), request=about)
        if self._held_by:
            return HELD, self._said(f"held-{self.seq}", parts.text_part(self._held_by))
        self._updates += 1
        return WORKING, self._said(f"{self.seq}.{self._updates}", parts.text_part(note)) if note else None

    def _ask(self, request: RequestRecord) -> Message:
        asked = plain(self.unpack(request))
        about = {"id": asked["id"], "choices": asked.get("choices"), "details": asked.get("details")}
        question = {**about, "schema": asked.get("value_schema")}
        return self._said(asked["id"], parts.text_part(asked["question"]), question=question)

    def _update(self, at: float, note: str = "", **about: object) -> Iterator[Update]:
        """A status update, if the state has changed or there is something to say."""
        state, message = self._state_now(note)
        before = self.status
        if about or state != before.state or (state != WORKING and message != before.message):
            if state != before.state or state != WORKING:
                self.status = self._status(state, at, message if state != WORKING else None)
            event = TaskStatusUpdateEvent(
                task_id=self.id, context_id=self.context, status=self._status(state, at, message)
            )
            if about:
                event.metadata.update(parts.marked(**about))
            yield event

    def apply(self, data: RunRecord) -> list[Update]:
        """Take the run's next record, or a report of progress that is not recorded."""
        self.seq = data.get("seq", self.seq)
        return [] if self.ended else list(self._apply(data))

    def _apply(self, data: RunRecord) -> Iterator[Update]:
        at = data.get("at") or time.time()  # a report of progress has no header
        if data["kind"] == "progress":
            if "partial" in data:
                yield self._artifact(f"partial:{data['path']}", "partial result", self.unpack(data["partial"]))
            yield from self._update(at, data["note"], progress={k: data[k] for k in ("path", "fraction", "note")})
        elif data["kind"] == "request":
            self.requests[data["id"]] = data
            if data["type"] == "question":
                self._history.append((at, self._ask(data)))
            yield from self._update(at)
        elif data["kind"] == "closed":
            self.requests.pop(data["request"], None)
            if data["outcome"] != "withdrawn":
                yield from self._update(at)
        elif data["kind"] == "note" and data["type"] == "agent":
            yield from self._subtask(at, data["path"], agent=data["agent"], state="working")
        elif data["kind"] == "note" and data["type"] == "return":
            yield from self._subtask_ended(at, data["path"], data.get("error"))
        elif data["kind"] == "handle":
            yield from self._remote_subtask(at, data["path"], self.unpack(data["handle"][0]))
        elif (data["kind"] == "attempt" or data["kind"] == "result") and data["path"] in self._providers:
            yield from self._subtask_ended(at, self._providers.pop(data["path"]), data.get("error"))
        elif data["kind"] == "status":
            self._held_by = _why_held(data)
            yield from self._end(data) if data["status"] in ENDED else self._update(at)
        elif data["kind"] == "ending":
            self._is_ending = True
        elif data["kind"] == "result" and self.status.state != WORKING and not self._is_ending:
            yield from self._update(at)  # a request may have been withdrawn

    def take_answer(self, data: A2AAnswerRecord) -> list[Update]:
        """The caller's message is in the lab chain before the run has taken it in."""
        self._history.append((data["at"], self._received(data["message"])))
        if self.requests.pop(data["request"], None) is None or self.ended:
            return []
        return list(self._update(data["at"]))

    def _subtask(self, at: float, key: str, **fields: object) -> Iterator[Update]:
        subtask = self._subtasks.setdefault(key, {"id": key})
        subtask |= fields
        yield from self._update(at, f"{key}: {subtask['state']}", subtask=subtask)

    def _subtask_ended(self, at: float, key: str, error: ErrorFields | None) -> Iterator[Update]:
        ending = {"state": "failed", "error": error["message"]} if error else {"state": "completed"}
        yield from self._subtask(at, key, **ending)

    def _remote_subtask(self, at: float, path: str, handle: Json) -> Iterator[Update]:
        if isinstance(handle, dict) and "provider" in handle and "turn" in handle:
            key = self._providers[path] = f"{path}@{handle['turn']}"
            about = {"provider": handle["provider"], "task": handle.get("task"), "fallback": handle["turn"] > 0}
            if key not in self._subtasks or handle.get("task"):
                yield from self._subtask(at, key, state="working" if handle.get("task") else "submitted", **about)

    def _attach(self, file: File) -> Part:
        self.files[file.digest] = file
        part = parts.file_part(file)
        if file.size <= _LARGEST_INLINE and file.path.is_file() and file.state() == "intact":
            part.raw = file.read_bytes()
        else:
            part.url = f"{self._url}/files/{self.id}/{file.digest.removeprefix('sha256:')}"
        return part

    def _artifact(self, key: str, name: str, encoded: Json) -> Update:
        """A call's partial results are the parts of one artifact, in order."""
        piece = Artifact(artifact_id=key, name=name, parts=parts.to_parts(encoded, self._attach))
        is_more = key in self._artifacts
        self._artifacts.setdefault(key, Artifact(artifact_id=key, name=name)).parts.extend(piece.parts)
        return TaskArtifactUpdateEvent(
            task_id=self.id, context_id=self.context, artifact=piece, append=is_more, last_chunk=key == RESULT
        )

    def _end(self, data: StatusRecord) -> Iterator[Update]:
        state, error, message = _ENDINGS[data["status"]], data.get("error"), None
        if error is None:
            result = self.unpack(data["result"])
            if isinstance(result, dict) and str(result.get("class")).endswith(f".a2a:{Reply.__name__}"):
                result = plain(result)["text"]
                self.reply = self._said("reply", parts.text_part(result))
            yield self._artifact(RESULT, RESULT, result)
        else:
            if error["kind"] == "Refused":
                state = TaskState.TASK_STATE_REJECTED
            about = {"kind": error.get("cause", error["kind"]), "code": error.get("code")}
            message = self._said("end", parts.text_part(error["message"] or error["kind"]), error=about)
        self.ended, self.requests = True, {}
        self.status = self._status(state, data["at"], message)
        yield TaskStatusUpdateEvent(task_id=self.id, context_id=self.context, status=self.status)

    def task(self, with_artifacts: bool) -> Task:
        history = [message for _, message in sorted(self._history, key=lambda pair: pair[0])]
        task = Task(id=self.id, context_id=self.context, status=self.status, history=history)
        if with_artifacts:
            task.artifacts.extend(sorted(self._artifacts.values(), key=lambda one: one.artifact_id != RESULT))
        task.metadata.update(parts.marked(skill=self.skill, subtasks=list(self._subtasks.values()) or None))
        return task


def _why_held(status: StatusRecord) -> str | None:
    if status["status"] == "diverged":
        return "The agent's code has changed since this task began. A person at this lab must look at it."
    if status["status"] == "paused":
        return "The task is paused until a person at this lab lets it go on."
    return None


def for_the_record(message: Message) -> str:
    """As JSON text. A file's bytes are kept once, on the disk, and the history only names it."""
    kept = Message()
    kept.CopyFrom(message)
    for part in kept.parts:
        if parts.kind_of(part) == "raw":
            part.CopyFrom(parts.data_part({"file": part.filename, "size": len(part.raw), "type": part.media_type}))
    return json.dumps(MessageToDict(kept), sort_keys=True)
