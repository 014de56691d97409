"""What a caller's message does: start a run, or answer its question. A refused message stores nothing."""

from __future__ import annotations

import hashlib
import json
import logging
import secrets
from collections.abc import Mapping

from a2a.types import Message, Role, SendMessageRequest
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError, UnsupportedOperationError

from labwarden.connect.a2a import Incoming, parts
from labwarden.connect.a2a.server import skills
from labwarden.connect.a2a.server.callers import Caller, Callers
from labwarden.connect.a2a.server.denials import Forbidden, Unavailable
from labwarden.connect.a2a.server.settings import Settings
from labwarden.connect.a2a.server.tasks import Tasks
from labwarden.connect.a2a.server.view import TaskView, for_the_record
from labwarden.errors import BadInput, NotOwner, Refused
from labwarden.ledger.kinds.lab import A2AAnswerRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import RequestRecord
from labwarden.runs.access import Access
from labwarden.runs.decisions import decide
from labwarden.runs.launch import Launch, UnfitInput
from labwarden.runs.lifecycle import draft_run
from labwarden.trust.decisions import OpenRequest
from labwarden.trust.edits import schema_problem
from labwarden.trust.people import Person
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

log = logging.getLogger("labwarden.a2a")


def _stated(request: SendMessageRequest, name: str) -> Json:
    """A client that knows nothing of our extension may use the plain key."""
    for holder in (request.message, request):
        for found in (parts.ours(holder), parts.read_struct(holder.metadata)):
            if found.get(name) is not None:
                return found[name]
    return None


def _digest(request: SendMessageRequest) -> str:
    """Of the JSON form, since protobuf's bytes may differ between its versions."""
    content = [parts.read_struct(part) for part in request.message.parts]
    return hashlib.sha256(json.dumps([content, _stated(request, "skill")]).encode()).hexdigest()


def _refuse_another(earlier: Mixed, request: SendMessageRequest) -> None:
    if earlier["digest"] != _digest(request):
        raise InvalidParamsError(
            f"You have used the id {request.message.message_id!r} for another message. Use a new one."
        )


class Intake:
    def __init__(
        self,
        access: Access,
        tasks: Tasks,
        published: Mapping[str, skills.Published],
        callers: Callers,
        settings: Settings,
        campaign: str | None,
    ) -> None:
        self._tasks = tasks
        self._published = published
        self._callers = callers
        self._joins_repeats = settings.repeated_ids == "same-task"
        self._access = access
        self._campaign = campaign
        self._uploads = tasks.store.folder / "uploads"

    def start(self, caller: Caller, request: SendMessageRequest) -> TaskView:
        """The run's id comes from the caller and the message's id, so a repeat finds the same run."""
        message = request.message
        key = json.dumps([self._tasks.service, caller.name, message.message_id]) if self._joins_repeats else None
        run = hashlib.sha256(key.encode()).hexdigest()[:20] if key else secrets.token_hex(10)
        if view := self._tasks.find(run):
            _refuse_another(view.about, request)
            return view
        skill = skills.choose(self._published, _stated(request, "skill"), message)
        _check_output_modes(skill, request)
        given, context = skill.read(message), message.context_id or run
        incoming = Incoming(caller.name, message.message_id, context, parts.text_of(message.parts))
        try:
            arguments = skill.arguments(given, incoming, self._uploads)
            draft = draft_run(
                self._access, skill.agent, arguments, {"campaign": self._campaign, "requester": caller.name}
            )
            stated = _use_and_delegation(request)
            defaults = {
                name: shape["default"] for name, shape in skill.schema["properties"].items() if "default" in shape
            }
            self._callers.check_rules(caller, skill=skill.name, input=defaults | plain(draft.input), **stated)
            about = {"service": self._tasks.service, "context": context, "message": for_the_record(message)}
            draft.source, draft.more = (
                skill.source,
                {"a2a": {**about, "digest": _digest(request), **stated}, **draft.more},
            )
            skills.store_files(given, self._uploads)
            return self._tasks.drive(Launch.create(self._tasks.chain, draft, caller.person.signature(), run))
        except UnfitInput as error:
            raise InvalidParamsError(str(error)) from None
        except (BadInput, NotOwner, OSError) as error:
            log.warning("A task was not started: %s", error)
            raise Unavailable("This lab cannot start the task now. Try again, or tell its owner.") from None

    def answer(self, caller: Caller, view: TaskView, request: SendMessageRequest) -> None:
        message = request.message
        if message.context_id not in ("", view.context):
            raise InvalidParamsError(f"Task {view.id} is in the context {view.context!r}. Leave contextId out.")
        for earlier in self._tasks.answers(view.id) if self._joins_repeats else ():
            if earlier["message_id"] == message.message_id:
                return _refuse_another(earlier, request)
        question = _question_meant(view, _stated(request, "question"))
        value = _read_answer(message, plain(view.unpack(question)))
        kept: A2AAnswerRecord = {"kind": "a2a-answer", "run": view.id, "request": question["id"]}
        kept.update({"message": for_the_record(message), "message_id": message.message_id, "digest": _digest(request)})

        def answer(opened: OpenRequest, person: Person) -> None:
            opened.answer(person, value)
            self._tasks.store.tell({**kept, **person.signature()})

        try:
            decide(self._access, [question["id"]], lambda: caller.person, answer)
        except BadInput as error:
            raise InvalidParamsError(str(error)) from None
        except Refused as refusal:
            raise Forbidden(str(refusal)) from None
        self._tasks.catch_up(view)
        return self._tasks.wake(view.id)


def check_message(message: Message) -> None:
    if message.role != Role.ROLE_USER:
        raise InvalidParamsError("A caller's message has the role ROLE_USER.")
    if max(len(message.message_id), len(message.context_id)) > 256:
        raise InvalidParamsError("A message's id and context id may have 256 characters at most.")
    for holder in (message, *message.parts):
        parts.read_struct(holder.metadata)


def _check_output_modes(skill: skills.Published, request: SendMessageRequest) -> None:
    accepted = request.configuration.accepted_output_modes
    if accepted and not any(mode == "*/*" or parts.is_among(mode, accepted) for mode in skill.output_modes):
        raise ContentTypeNotSupportedError(f"{skill.name} gives {', '.join(skill.output_modes)}. Accept one of those.")


def _use_and_delegation(request: SendMessageRequest) -> Row:
    use, delegation = _stated(request, "use") or "", _stated(request, "delegation") or []
    if not (isinstance(use, str) and isinstance(delegation, list) and all(isinstance(n, str) for n in delegation)):
        raise InvalidParamsError("In the metadata, `use` is text and `delegation` is a list of names.")
    return {"use": use, "delegation": delegation}


def _question_meant(view: TaskView, named: object) -> RequestRecord:
    if view.ended:
        raise UnsupportedOperationError(f"Task {view.id} has ended. Send a message with no taskId to start another.")
    question = view.question if named is None else view.requests.get(str(named))
    if question is None or question["type"] != "question":
        raise UnsupportedOperationError(
            f"Task {view.id} has no such question open. Only a person at this lab can decide its other requests."
        )
    return question


def _read_answer(message: Message, question: Row) -> object:
    """Text is read as JSON only where the question wants something other than text."""
    for part in message.parts:
        parts.check_content(part)
        if parts.kind_of(part) not in ("text", "data"):
            raise ContentTypeNotSupportedError("An answer is text or data, not a file.")
    schema, choices = question.get("value_schema") or {}, question.get("choices")
    data = [parts.read_data(part) for part in message.parts if parts.kind_of(part) == "data"]
    value = data[0] if data else parts.text_of(message.parts)
    if not data and ((choices and value not in choices) or schema_problem(plain(encode(value)), schema)):
        try:
            value = json.loads(value, parse_constant=str)
        except (ValueError, RecursionError):
            value = value.strip()
    skills.refuse_paths(value, schema)
    return value
