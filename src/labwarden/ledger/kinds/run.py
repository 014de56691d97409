"""The records of a run's chain."""

from typing import Literal, Required, TypedDict

from labwarden.ledger.kinds.parts import (
    AgentSource,
    Author,
    Basis,
    BoundFields,
    Cites,
    ContractFields,
    Cost,
    ErrorFields,
    Files,
    Header,
)
from labwarden.values.canonical import Json


class Parent(TypedDict):
    run: str
    seq: int
    hash: str
    items: int


class ForkEdits(TypedDict, total=False):
    results: dict[str, Json]
    kept: dict[str, str]
    set: dict[str, Json]
    newly_set: list[str]
    knobs: dict[str, Json]
    turned: list[str]
    models: dict[str, dict[str, Json]]
    new_models: list[str]
    new_prompts: dict[str, list[str]]
    failed: bool
    fresh: list[str]
    paused: bool


class StartOptions(ForkEdits, total=False):
    parent: Parent
    mode: str
    cwd: str | None
    narrow: Json
    requester: str | None
    ask_each: bool
    undone: list[str]
    undo_of: str
    recheck_of: str
    reviews: str
    confirms: Json
    faults: Json
    outside: str
    caller: str
    a2a: dict[str, Json]


class StartRecord(Header, Author, StartOptions, total=False):
    kind: Required[Literal["start"]]
    agent: str
    role: str | None
    version: str
    revision: int
    source: AgentSource
    input: Json
    campaign: str
    seed: int
    environment: Json


class ContractRecord(Header, ContractFields, total=False):
    kind: Required[Literal["contract"]]
    digest: str | None
    budget: Cost


class EditFields(TypedDict):
    changes: dict[str, Json]
    by: list[str]
    reason: str | None


class _Circumstances(TypedDict, total=False):
    after: str | None
    version: str
    effect: str
    resource: str
    contract: str
    steps: list[str]
    would_need: list[str]
    approved_by: list[str]
    pick: int
    edit: EditFields
    passed: list[Json]
    reworded: bool
    rechecks: str
    undoes_path: str


class CallExtras(_Circumstances, total=False):
    """What a call learns of itself on its way through the gate."""

    why: str


class Asked(_Circumstances, total=False):
    """Who asks for what."""

    path: str
    type: str
    name: str
    agent: str
    args: Json
    inputs_hash: str
    asked: str


class CallFields(Asked, CallExtras, total=False):
    """The start of each of a call's records."""


class Offer(TypedDict, total=False):
    """What a person is shown of a call, and what their edit is checked against."""

    tool: str | None
    args: Json
    effect: str
    has_undo: bool
    estimate: Cost
    cost_varies: bool
    bounds: list[BoundFields]
    schema: Json
    basis: Basis


class OptionFields(Offer, total=False):
    confidence: float
    utility: float
    why: str


class BatchLimits(TypedDict):
    calls: int
    cost: Cost
    seconds: float


class ChangeFields(TypedDict):
    what: str
    diff: str | None


class RequestTerms(Offer, total=False):
    """What the asker says of a request."""

    why: list[str]
    options: list[OptionFields]
    question: str
    choices: list[Json] | None
    value_schema: Json
    args_schema: Json
    details: Json
    needs: int
    grantable: bool
    approvers: list[str] | None
    reviewer: str | None
    batch: BatchLimits
    changed: list[ChangeFields]
    #: Of a check-in: the contract's entry that asks for it, and the calls made so far.
    entry: str
    count: int


class RequestRecord(Header, Asked, RequestTerms, total=False):
    kind: Required[Literal["request"]]
    id: str
    #: The type of the call that waits for it. A request about the whole run has none.
    call: str
    campaign: str
    callers: list[str]
    requester: str | None
    label: str | None
    reason: dict[str, Json] | None
    expires: float


class Decided(TypedDict, total=False):
    """What a run takes in of a person's decision."""

    verdict: str
    reason: str | None
    edit: Json
    pick: int
    #: In a list of one, since it may be null.
    value: list[Json]
    files: Files


class Closing(Decided, Cites, total=False):
    by: list[str]


class ClosedRecord(Header, Closing, total=False):
    kind: Required[Literal["closed"]]
    request: str
    outcome: str


class _Started(Header, CallFields, total=False):
    campaign: str
    estimate: Cost
    undoes: str
    rate_limited: bool


class IntentRecord(_Started, total=False):
    kind: Required[Literal["intent"]]


class RunningRecord(Header, CallFields, total=False):
    kind: Required[Literal["running"]]


class HandleRecord(Header, total=False):
    kind: Required[Literal["handle"]]
    path: str
    handle: list[Json]


class ProgressRecord(Header, total=False):
    kind: Required[Literal["progress"]]
    path: str
    fraction: float | None
    note: str
    partial: Json


class DoubtRecord(Header, total=False):
    kind: Required[Literal["doubt"]]
    path: str
    error: ErrorFields
    cost: Cost


class Ending(TypedDict, total=False):
    """How a call, an agent or a run ended."""

    status: str
    result: Json
    outputs_digest: str
    error: ErrorFields | None


class OutcomeFields(Ending, Cites, total=False):
    executed: bool
    #: A person changed the plan that this approves.
    edit: EditFields
    #: A corpus left the call out, and gave this in its place.
    skipped: bool
    rehearsed: bool
    not_done: bool
    walltime_s: float
    cost: Cost
    #: Whether the result names any.
    files: bool
    sources: list[Json]
    approved_by: list[str]
    answered_by: list[str]
    settled_by: str
    edited_by: list[str]
    dropped_by: list[str]
    retrieved_by: str
    set_by: str
    reason: str | None
    job: Json
    return_code: int
    usage: dict[str, int]
    provider: str | None
    provider_state: str
    cut_off: str
    partial: Json
    injected: bool
    edited: bool
    origin: str
    #: Of an attempt that is not the call's last word.
    retry_at: float
    withheld: list[str]


class Consequences(TypedDict, total=False):
    streaks: list[tuple[str, str, bool]]
    during: int


class EndedFields(_Started, OutcomeFields, Consequences, total=False):
    intent: int


class AttemptRecord(EndedFields, total=False):
    kind: Required[Literal["attempt"]]


class _Journalled(TypedDict, total=False):
    """The journal adds this to an item. It is never stored."""

    reused: bool


class ResultRecord(EndedFields, _Journalled, total=False):
    kind: Required[Literal["result"]]
    #: The journal adds these two as well.
    attempts: list[AttemptRecord]
    requests: list[str]
    #: Only on what stands in for the result of a call that has none yet: its outcome so far.
    unfinished: str


class _Note(Header, _Journalled, total=False):
    kind: Required[Literal["note"]]
    path: str
    agent: str


class AgentNote(_Note, total=False):
    type: Required[Literal["agent"]]
    role: str | None
    version: str
    after: str | None
    args: Json
    inputs_hash: str


class ReturnNote(_Note, Ending, total=False):
    type: Required[Literal["return"]]


class LateNote(_Note, Ending, total=False):
    """How a call ended after its time-out."""

    type: Required[Literal["late"]]


class ReasonNote(_Note, total=False):
    type: Required[Literal["reason"]]
    summary: str
    retrieved: Json
    scores: Json
    result: Json


class TextNote(_Note, total=False):
    type: Required[Literal["label", "checkpoint"]]
    text: str


class DeadlineNote(_Note, total=False):
    type: Required[Literal["deadline"]]
    until: float


class ChangedNote(_Note, total=False):
    type: Required[Literal["changed"]]
    tool: str
    was: Json
    now: Json
    by: str


class ReceivedNote(_Note, total=False):
    type: Required[Literal["received"]]
    message: str


class ShadowNote(_Note, total=False):
    type: Required[Literal["shadow"]]
    count: int
    result: Json


class ClientNote(_Note, total=False):
    type: Required[Literal["parked", "collected"]]


ValueType = Literal["narrow", "study", "searched", "version", "critique", "approved"]


class ValueNote(_Note, total=False):
    type: Required[ValueType]
    result: Json


class ReuseRecord(Header, total=False):
    kind: Required[Literal["reuse"]]
    items: list[tuple[int, int | str]]


class HeardRecord(Header, total=False):
    kind: Required[Literal["heard"]]
    knob: str


class NoticeRecord(Header, total=False):
    """The lab chain has these too."""

    kind: Required[Literal["notice"]]
    topic: str
    text: str
    path: str
    do: str
    what: str
    name: str


class EndingTerms(Cites, total=False):
    undo: bool
    stopped: str


class EndingRecord(Header, EndingTerms, total=False):
    kind: Required[Literal["ending"]]
    status: str
    message: str


class StatusFields(Ending, total=False):
    why: list[str]
    wake_at: float | None
    interrupted: bool


class CallCounts(TypedDict, total=False):
    calls: int
    failed_calls: int
    outcomes: dict[str, int]


class StatusRecord(Header, StatusFields, CallCounts, total=False):
    kind: Required[Literal["status"]]
    heard: int


Note = (
    AgentNote | ReturnNote | ReasonNote | TextNote | DeadlineNote | ChangedNote | ReceivedNote | ShadowNote
    | LateNote | ClientNote | ValueNote
)  # fmt: skip
#: What says who asked for which call.
CallRecord = RequestRecord | IntentRecord | RunningRecord | AttemptRecord | ResultRecord
#: What a fork can take over.
Item = ResultRecord | Note
RunRecord = (
    StartRecord | ContractRecord | RequestRecord | ClosedRecord | IntentRecord | RunningRecord | HandleRecord
    | ProgressRecord | DoubtRecord | AttemptRecord | Item | ReuseRecord | HeardRecord | NoticeRecord | EndingRecord
    | StatusRecord
)  # fmt: skip
