"""The records of the lab chain."""

from typing import Literal, Required, TypedDict

from labwarden.ledger.kinds.parts import AgentSource, Author, ContractFields, Cost, ErrorFields, Files, Header
from labwarden.ledger.kinds.run import Decided, NoticeRecord
from labwarden.values.canonical import Json


class _Said(Header, Author, total=False):
    pass


class _News(_Said, total=False):
    """A record for one run to hear of."""

    run: str


class KeyRecord(_Said, total=False):
    """`lab` is the chain's first record."""

    kind: Required[Literal["lab", "key"]]
    owner: str
    host: str | None
    public_key: str
    replaces: str
    revokes: str
    kept: list[str]
    reason: str | None


class Shown(TypedDict):
    record: str
    version: str


class GrantUse(TypedDict, total=False):
    grant: str
    estimate: Cost
    named_files: Files


class DecisionTerms(Decided, GrantUse, total=False):
    binds: str
    parties: list[str]
    review: str


class DecisionRecord(_News, DecisionTerms, total=False):
    kind: Required[Literal["decision"]]
    request: str
    outcome: str | None
    shown: Shown
    inputs_hash: str | None


class PersonRecord(_Said, total=False):
    kind: Required[Literal["person"]]
    name: str
    scopes: list[str]
    token: str | None
    expires: float | None


class GrantRecord(_Said, total=False):
    kind: Required[Literal["grant"]]
    id: str
    tool: str
    campaign: str
    max_calls: int
    max_cost: Cost
    expires: float
    version: str | None
    leaves: list[str]


class RevocationRecord(_Said, total=False):
    kind: Required[Literal["revocation"]]
    grant: str


class ChargesRecord(Header, total=False):
    kind: Required[Literal["charges"]]
    tool: str
    units: list[str]


class SecretRecord(_Said, total=False):
    kind: Required[Literal["secret"]]
    name: str


class CredentialRecord(_Said, total=False):
    kind: Required[Literal["credential"]]
    request: str


class SeenRecord(_Said, total=False):
    kind: Required[Literal["seen"]]
    until: float


class StopRecord(_Said, total=False):
    kind: Required[Literal["stop"]]
    on: bool
    reason: str | None


class CancelRecord(_News, total=False):
    kind: Required[Literal["cancel"]]
    reason: str | None


class PauseRecord(_News, total=False):
    kind: Required[Literal["pause"]]
    on: bool
    reason: str | None


class BreakpointRecord(_News, total=False):
    kind: Required[Literal["breakpoint"]]
    name: str
    on: bool


class KnobRecord(_News, total=False):
    kind: Required[Literal["knob"]]
    name: str
    value: Json
    reason: str | None


class MessageRecord(_News, total=False):
    kind: Required[Literal["message"]]
    to: str
    body: Json


class NewContractRecord(_News, ContractFields, total=False):
    kind: Required[Literal["contract"]]


class LateRecord(_News, total=False):
    kind: Required[Literal["late"]]
    path: str
    intent: int
    value: list[Json]
    error: ErrorFields
    charged: Cost


class PinShape(TypedDict):
    arguments: Json
    result: Json


class PinRecord(Header, total=False):
    kind: Required[Literal["pin"]]
    tool: str
    version: str
    digest: str
    shape: PinShape
    accepted_by: list[str]


class VersionRecord(Header, total=False):
    kind: Required[Literal["version"]]
    what: str
    name: str
    version: str


class ArtifactsRecord(_Said, total=False):
    kind: Required[Literal["artifacts"]]
    place: str


class ReportRecord(_Said, total=False):
    kind: Required[Literal["report"]]
    report: Json


class CardRecord(_Said, total=False):
    kind: Required[Literal["card"]]
    card: str
    set: Json


class FormRecord(_Said, total=False):
    kind: Required[Literal["form"]]
    name: str
    source: AgentSource
    schema: Json
    order: list[str]
    contract: Json


class NudgeRecord(_News, total=False):
    kind: Required[Literal["nudge"]]
    nudge: Json


class PreferenceRecord(_Said, total=False):
    kind: Required[Literal["preference"]]
    state: str
    tool: str
    when: Json
    set: Json
    reason: str | None


class FreezeRecord(_Said, total=False):
    kind: Required[Literal["freeze"]]
    campaign: str
    frozen: bool


class ClaimRecord(_Said, total=False):
    kind: Required[Literal["claim"]]
    tool: str
    campaign: str
    confidence: float
    held: bool
    steps: int
    succeeded: int
    seconds: float


class RatingRecord(_Said, total=False):
    kind: Required[Literal["rating"]]
    request: str
    campaign: str
    agent: str
    score: int
    comment: str | None


class ImportRecord(_Said, total=False):
    kind: Required[Literal["import"]]
    campaign: str
    traces: Json


class LabelRecord(_Said, total=False):
    kind: Required[Literal["label", "model-label"]]
    trace: str
    name: str
    outcome: str | None
    reason: str | None
    step: int
    agent: str
    action: str
    path: str | None
    withdrawn: bool
    model: str


class SubscriptionRecord(Header, total=False):
    kind: Required[Literal["subscription"]]
    subscriber: str
    channels: list[Json]
    tells_end: bool


class DeliveryRecord(Header, total=False):
    kind: Required[Literal["delivery"]]
    channel: str
    error: str | None
    events: list[str]


class A2AAnswerRecord(_News, total=False):
    kind: Required[Literal["a2a-answer"]]
    request: str
    message: str
    message_id: str
    digest: str


class A2APushRecord(_Said, total=False):
    kind: Required[Literal["a2a-push"]]
    task: str
    id: str
    url: str | None
    artifacts: bool
    done: bool


class A2ACardRecord(_Said, total=False):
    kind: Required[Literal["a2a-card"]]
    url: str
    card: str | None
    digest: str
    key_pinned: dict[str, str] | None
    listed: bool


News = (
    DecisionRecord | CancelRecord | PauseRecord | BreakpointRecord | KnobRecord | MessageRecord | NewContractRecord
    | LateRecord | NudgeRecord | A2AAnswerRecord
)  # fmt: skip
LabRecord = (
    News | KeyRecord | PersonRecord | GrantRecord | RevocationRecord | ChargesRecord | SecretRecord | CredentialRecord
    | SeenRecord | StopRecord | PinRecord | VersionRecord | NoticeRecord | ArtifactsRecord | ReportRecord | CardRecord
    | FormRecord | PreferenceRecord | FreezeRecord | ClaimRecord | RatingRecord | ImportRecord | LabelRecord
    | SubscriptionRecord | DeliveryRecord | A2APushRecord | A2ACardRecord
)  # fmt: skip
