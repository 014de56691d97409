"""The trust contract's shape. docs/contracts.md is the reference, and the descriptions reach editors."""

from __future__ import annotations

import fnmatch
import math
import re
from collections.abc import Iterable
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    model_validator,
)

from labwarden.trust.actions import Effect
from labwarden.trust.channels import check_address, check_email
from labwarden.trust.schedule import Window, zone_named
from labwarden.values import units
from labwarden.values.canonical import Json, Row

Location = tuple[str | int, ...]


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _not_a_truth_value(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("give a number")
    return value


def _range(ends: object) -> object:
    if isinstance(ends, str):
        return units.split_range(ends)
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise ValueError("give [lowest, highest], such as [300 K, 500 K], with null for an open end")
    for end in ends:
        if isinstance(end, str):
            units.split_quantity(end)
        elif end is not None and (isinstance(end, bool) or not isinstance(end, int | float) or math.isnan(end)):
            raise ValueError(f"{end!r} is not a number")
    return ends


def _window(text: str) -> str:
    Window(text)
    return text


def _zone(name: str) -> str:
    zone_named(name)
    return name


def parse_rate(text: str) -> tuple[int, float]:
    """`10/min` or `3 per 2 h`, as a count and seconds."""
    match = re.fullmatch(r"\s*([1-9]\d*)\s*(?:/|per )\s*(\d*\.?\d*)\s*(\S+)\s*", text)
    if match is None:
        raise ValueError(f"{text!r} is not a rate, such as '10/min' or '3 per 2 h'")
    return int(match[1]), units.seconds(f"{match[2] or 1} {match[3]}")


def _rate(text: str) -> str:
    parse_rate(text)
    return text


def _console(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s?#@]+", url):
        raise ValueError("give the console's address with no token, such as https://lab.example:8443")
    return url


Names = Annotated[list[str], BeforeValidator(_as_list, json_schema_input_type=list[str] | str)]
Amount = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_a_truth_value)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_not_a_truth_value)]
Duration = Annotated[float, BeforeValidator(units.seconds, json_schema_input_type=str | float)]
End = float | str | None
Range = Annotated[tuple[End, End], BeforeValidator(_range, json_schema_input_type=tuple[End, End] | str)]
Windows = Annotated[
    list[Annotated[str, AfterValidator(_window)]],
    BeforeValidator(_as_list, json_schema_input_type=list[str] | str),
]
Topic = Literal["request", "alarm", "completion", "change"]
Topics = Annotated[list[Topic], BeforeValidator(_as_list, json_schema_input_type=list[Topic] | Topic)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True, use_attribute_docstrings=True)


class AgentRules(Section):
    autonomy: Literal["read-only", "propose-only", "auto", "approval"] = "auto"
    """How much the agent may do without a person."""
    tools: Names = []
    """The tools that it may call. Anything else is refused."""
    max_effect: Effect | None = None
    """The strongest effect that it may have, in place of its role's default."""
    delegates: Names = []
    """Agents or roles that keep their own authority when this agent calls them."""
    check_in_every: Count | None = None
    """A person must say "go on" after this many tool calls."""
    earn_after: Count | None = None
    """The agent only proposes until this many calls in a row have succeeded."""
    knobs: Names = []
    """Knobs that this agent may turn, as an overseer."""


class Bounds(Section):
    limits: dict[str, Range] = {}
    """For each argument, its inclusive range: [lowest, highest], or text such as '300 to 500 K'."""
    values: dict[str, list[str | int | float | bool | None]] = {}
    """For each argument, the values that it may have."""
    paths: dict[str, Names] = {}
    """For each argument, the folders that it must be inside."""
    uris: dict[str, Names] = {}
    """For each argument, the URIs that it must be under."""
    windows: Windows | None = None
    """When a call may start, such as 'Mon-Fri 08:00-18:00'."""


class ToolRules(Bounds):
    effect: Effect | None = None
    """The effect of a tool whose author declared none."""
    approvals: Annotated[int, Field(ge=0), BeforeValidator(_not_a_truth_value)] | None = None
    """How many distinct parties must approve each call. Irreversible tools need 1 unless told 0."""
    approvers: Names | None = None
    """The only people whose approval counts."""
    reviewer: str | None = None
    """An agent whose review counts as one party. A person is always needed too."""
    options: bool = False
    """Each request must offer two distinct options, of which the person picks one."""
    expire_after: Duration | None = None
    """How long a request for this tool stays open."""
    rate: Annotated[str, AfterValidator(_rate)] | None = None
    """How often a call may start in the whole lab, such as '10/min'."""
    max_concurrent: Count | None = None
    """How many calls may be under way at once in the whole lab."""
    mode: Literal["live", "dry-run", "shadow"] = "live"
    """dry-run uses the tool's stand-in; shadow runs it beside the real call and records the difference."""
    canary: Count | None = None
    """This many calls must pass before the rest of a run's calls are released."""
    secrets: Names = []
    """The secrets that the tool may read during a permitted call."""
    sources: Names | None = None
    """The URIs under which everything that the tool retrieves must be."""
    pins: dict[str, Annotated[str, Field(pattern=r"^sha256:[0-9a-f]{64}$")]] = {}
    """For each source, the digest that its text must have."""

    @model_validator(mode="after")
    def _quorum_can_be_met(self) -> Self:
        needed = self.approvals or 0
        if self.reviewer and needed < 2:
            raise ValueError("a reviewer counts as one party beside a person, so set approvals to 2 or more")
        if self.approvers is not None and len(set(self.approvers)) + bool(self.reviewer) < max(needed, 1):
            raise ValueError("there are fewer approvers than approvals")
        return self


class Escalation(Section):
    before: str | None = None
    """The tool before whose calls the rule is checked, or "*"."""
    after: str | None = None
    """The tool after whose calls the rule is checked, or "*"."""
    when: Annotated[str, BeforeValidator(lambda text: str(text).lower() if isinstance(text, bool) else text)]
    """A CEL condition. One that cannot be evaluated pauses the run."""
    do: Literal["notify", "pause", "ask", "abort", "abort-and-undo"]
    """What happens when it holds."""

    @model_validator(mode="after")
    def _has_one_moment(self) -> Self:
        if (self.before is None) == (self.after is None):
            raise ValueError("give either `before:` or `after:`")
        return self


class RequestRules(Section):
    expire_after: Duration | None = None
    """How long a request stays open. An expired request permits nothing."""
    max_batch: Count = 500
    """The most calls that one batch approval or one standing grant may cover."""
    max_batch_cost: dict[str, Amount] = {}
    """The most that those calls may cost together."""
    max_grant: Duration = 86400.0
    """The longest that a standing grant may last."""


class Channel(Section):
    apprise: Annotated[str, AfterValidator(lambda url: check_address(url, is_webhook=False))] | None = None
    """An Apprise URL. Write ${NAME} for a secret that holds its password or token, or all of it."""
    webhook: Annotated[str, AfterValidator(lambda url: check_address(url, is_webhook=True))] | None = None
    """A URL that is sent signed JSON. It may name secrets too."""
    at_once: Topics = ["request", "alarm", "completion"]
    """What is sent at once. The rest comes in digests."""
    digest_every: Duration = 3600.0
    """How long anything waits for a digest."""
    quiet_hours: Windows = []
    """When messages are held back, such as '22:00-07:00'."""
    wake_for: Topics = ["alarm"]
    """What is sent even in quiet hours."""
    console: Annotated[str, AfterValidator(_console)] | None = None
    """The console's address, so that messages can link to it."""
    form_recipients: Names = []
    """For a mail channel, the addresses that a form may have told of its run, such as '*@lab.example'."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.apprise is None) == (self.webhook is None):
            raise ValueError("give either `apprise:` or `webhook:`")
        if self.form_recipients and not (self.apprise or "").startswith(("mailto", "${")):
            raise ValueError("`form_recipients:` needs a mail channel, as in `apprise: mailto://...`")
        return self

    def mails(self, address: str) -> bool:
        return any(fnmatch.fnmatchcase(address.lower(), pattern.lower()) for pattern in self.form_recipients)


class Narrowing(Section):
    """Further rules for one run. A call must pass these and the contract, so they can never widen it."""

    budget: dict[str, Amount] = {}
    max_effect: Effect | None = None
    tools: dict[str, Bounds] = {}
    notify: list[Annotated[str, AfterValidator(check_email)]] = []
    """Who is mailed about this run too. The contract's `form_recipients:` must allow each address."""


class Contract(Section):
    version: Literal[1]
    """The version of this format."""
    budget: dict[str, Amount] = {}
    """For each named unit, what the runs and forks of a campaign may spend together."""
    agents: dict[str, AgentRules] = {}
    """Rules by agent name or role. An agent that is not listed may call no tool."""
    tools: dict[str, ToolRules] = {}
    """Rules by tool name."""
    escalate: list[Escalation] = []
    """When control comes back to a person."""
    requests: RequestRules = Field(default_factory=RequestRules)
    """Bounds on requests, batch approvals and standing grants."""
    notify: list[Channel] = []
    """Where people are told of requests, alarms, completions and changes."""
    knobs: dict[str, Range] = {}
    """For each knob, the inclusive range in which it may be turned."""
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    """The time zone of time windows and quiet hours."""
    environment: Names = []
    """Environment variables that each run records."""

    _origin: Origin = PrivateAttr()

    @property
    def origin(self) -> Origin:
        return self._origin

    def channel_for(self, address: str) -> Channel | None:
        return next((channel for channel in self.notify if channel.mails(address)), None)

    def channels(self, recipients: Iterable[str] = ()) -> list[Row]:
        """Its own, and one with `to` for each of these addresses that it allows."""

        def fields(channel: Channel) -> Row:
            return {**channel.model_dump(exclude={"form_recipients"}), "timezone": self.timezone}

        added = [{**fields(through), "to": to} for to in recipients if (through := self.channel_for(to))]
        return [*map(fields, self.notify), *added]

    def rules_for(self, name: str, role: str | None) -> tuple[str, AgentRules] | None:
        """An entry under the agent's name comes before one under its role."""
        key = name if name in self.agents else next((k for k in self.agents if k.lower() == role), None)
        return None if key is None else (key, self.agents[key])


def json_schema() -> Row:
    """What is shipped as contract.schema.json. A key that may be left out may still not be null."""

    def tidy(node: Json) -> Json:
        if isinstance(node, list):
            return [tidy(item) for item in node]
        if not isinstance(node, dict):
            return node
        if node.get("default", ...) is None:
            given = [branch for branch in node.pop("anyOf") if branch != {"type": "null"}]
            del node["default"]
            node |= given[0] if len(given) == 1 else {"anyOf": given}
        return {key: tidy(item) for key, item in node.items() if key != "title"}

    about = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "labwarden trust contract"}
    return about | dict(tidy(Contract.model_json_schema()))


class Origin:
    """The file that a contract came from, so that a refusal can point at the line."""

    def __init__(self, path: str, text: str, digest: str, lines: dict[Location, int]) -> None:
        self.path = path
        self.text = text
        self.digest = digest
        self.name = path.rpartition("/")[2]
        self._lines = lines

    def where(self, *location: str | int) -> str:
        while location and location not in self._lines:
            location = location[:-1]
        return f"{self.name}:{self._lines.get(location, 1)}"

    def field(self, *location: str | int) -> str:
        named = ".".join(str(part) for part in location)
        return f"{self.where(*location)}: {named}" if named else self.where()
