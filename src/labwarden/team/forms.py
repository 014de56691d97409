"""Form-based delegation: a person hands over a task within an envelope, which narrows the contract for that run."""

from __future__ import annotations

import datetime
import functools
import re
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, ValidationInfo, field_validator, model_validator

from labwarden.define.agents import Agent
from labwarden.errors import BadInput
from labwarden.runtime.effects.notes import narrow
from labwarden.runtime.replay.call import current_scope
from labwarden.team.validation import Data, FieldProblems, InvalidFields
from labwarden.trust.bounds import uri_is_under
from labwarden.trust.channels import check_email, no_mail_channel
from labwarden.trust.contract import Contract
from labwarden.trust.contract_file import read_narrowing
from labwarden.trust.schedule import Window
from labwarden.values.canonical import Row
from labwarden.values.typed import branches, read_as
from labwarden.values.units import Unit, show

Kelvin = Annotated[float, Unit("K"), Field(gt=0)]


class Form(Data):
    """Subclass it with your own fields and guardrails, and take it as an agent's only argument."""

    @field_validator("*", mode="before")
    @classmethod
    def _read_range(cls, given: object, info: ValidationInfo) -> object:
        """A pair is also written as text, such as `100 to 200 °C`."""
        return _as_pair(cls, str(info.field_name), given) if isinstance(given, str) else given

    @model_validator(mode="wrap")
    @classmethod
    def _ends_are_clear(cls, given: object, read: Callable[[Any], Self]) -> Self:
        """In `[100, "200 °C"]` the bare end could be in either unit."""
        form = read(given)
        for name, value in given.items() if isinstance(given, Mapping) else ():
            try:
                if isinstance(value, list | tuple):
                    _as_pair(cls, name, list(value))
            except ValueError as error:
                raise FieldProblems({name: str(error)}) from None
        return form

    def narrowing(self) -> Row:
        """The rules that this form adds for its run, as `lw.narrow` takes them."""
        return {}

    def accept(self) -> None:
        """Call this first in the agent, so that the form binds however the run was started."""
        rules = self.narrowing()
        submitted = current_scope("form.accept").session.journal.start.get("narrow")
        if read_narrowing(rules).model_dump(mode="json", exclude_defaults=True) != submitted:
            narrow(rules)


@functools.cache
def _schema_of(form: type[Form]) -> Row:
    return form.model_json_schema(by_alias=False)


def _as_pair(form: type[Form], field: str, given: object) -> object:
    root = _schema_of(form)
    shape = root["properties"].get(field, {})
    is_pair = any(len(one.get("prefixItems", ())) == 2 for one in branches(shape, root))
    return read_as(given, shape, root) if is_pair else given


def _title_case(value: object) -> object:
    return value.strip().title() if isinstance(value, str) else value


def _not_a_bare_number(value: object) -> object:
    if isinstance(value, int | float) or (isinstance(value, str) and value.strip().isdigit()):
        raise ValueError("give a date and time, such as 2026-10-20T06:00")
    return value


Moment = Annotated[datetime.datetime, BeforeValidator(_not_a_bare_number)]


class TaskForm(Form):
    """Delegate an experiment. A subclass sets its facility's own guardrails."""

    max_budget: ClassVar[float] = 24
    max_temperature: ClassVar[float] = 550
    max_pressure: ClassVar[float] = 15
    #: When the lab is open, in UTC and as a contract writes it. None is always.
    availability: ClassVar[tuple[str, ...] | None] = None
    destinations: ClassVar[tuple[str, ...]] = ("tiled://dataset",)

    objective: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    budget: Annotated[float, Unit("h"), Field(gt=0)]
    """The most GPU-hours, and the most lab-hours."""
    temperature_range: tuple[Kelvin, Kelvin]
    pressure: Annotated[float, Unit("bar"), Field(gt=0)]
    """The highest reactor pressure."""
    facility_window: tuple[Moment, Moment]
    """When the instrument may be used. In UTC unless it names a zone."""
    risk_cap: Annotated[Literal["Low", "Medium"], BeforeValidator(_title_case)]
    """Low permits nothing irreversible. Medium permits what the contract does."""
    data_destination: str
    notification: str | None = None
    """An email address to tell of the run's requests, alarms and end."""

    @classmethod
    def model_json_schema(cls, *given: Any, **named: Any) -> Row:
        """With this facility's guardrails, so that a person sees them before breaking one."""
        schema = super().model_json_schema(*given, **named)
        guardrails = {
            "budget": f"At most {show(cls.max_budget, 'h')}.",
            "temperature_range": f"At most {show(cls.max_temperature, 'K')}.",
            "pressure": f"At most {show(cls.max_pressure, 'bar')}.",
            "facility_window": f"The lab is open {', '.join(cls.availability)}." if cls.availability else "",
            "data_destination": f"Under {' or '.join(cls.destinations)}.",
        }
        for name, text in guardrails.items():
            shape = schema["properties"][name]
            shape["description"] = " ".join(filter(None, [shape.get("description"), text]))
        return schema

    @field_validator("temperature_range", "facility_window", mode="before")
    @classmethod
    def _other_separators(cls, given: object) -> object:
        return re.sub(r"\s*(?:/|→|->)\s*", " to ", given) if isinstance(given, str) else given

    @field_validator("budget")
    @classmethod
    def _affordable(cls, hours: float) -> float:
        return _at_most(hours, cls.max_budget, "h")

    @field_validator("pressure")
    @classmethod
    def _within_rating(cls, pressure: float) -> float:
        return _at_most(pressure, cls.max_pressure, "bar")

    @field_validator("temperature_range")
    @classmethod
    def _safe(cls, ends: tuple[float, float]) -> tuple[float, float]:
        if ends[0] > ends[1]:
            raise ValueError("give the lowest temperature first")
        return ends[0], _at_most(ends[1], cls.max_temperature, "K")

    @field_validator("facility_window")
    @classmethod
    def _available(cls, ends: tuple[datetime.datetime, ...]) -> tuple[datetime.datetime, ...]:
        opens, closes = (end.replace(tzinfo=end.tzinfo or datetime.UTC).astimezone(datetime.UTC) for end in ends)
        if closes <= opens:
            raise ValueError("it must end after it starts")
        if closes <= datetime.datetime.now(datetime.UTC):
            raise ValueError("it has already ended")
        if cls.availability is not None and not _is_open(cls.availability, opens.timestamp(), closes.timestamp()):
            raise ValueError(f"the lab is available only {', '.join(cls.availability)} (UTC)")
        return opens, closes

    @field_validator("data_destination")
    @classmethod
    def _whitelisted(cls, uri: str) -> str:
        if not uri_is_under(uri.strip(), cls.destinations):
            raise ValueError(f"{uri!r} is not under an allowed destination: {', '.join(cls.destinations)}")
        return uri.strip()

    @field_validator("notification")
    @classmethod
    def _email(cls, address: str | None) -> str | None:
        return check_email(address.strip()) if address and address.strip() else None

    def narrowing(self) -> Row:
        """Binds the arguments `temperature`, `pressure` and `destination` of every tool that has them."""
        limits = {
            "temperature": [show(end, "K") for end in self.temperature_range],
            "pressure": ["0 bar", show(self.pressure, "bar")],
        }
        window = "/".join(end.isoformat() for end in self.facility_window)
        return {
            "budget": {"gpu_hours": self.budget, "lab_hours": self.budget},
            "max_effect": "reversible" if self.risk_cap == "Low" else "irreversible",
            "tools": {"*": {"limits": limits, "uris": {"destination": [self.data_destination]}, "windows": [window]}},
            "notify": [self.notification] if self.notification else [],
        }


def _at_most(value: float, most: float, unit: str) -> float:
    if value > most:
        raise ValueError(f"{show(value, unit)} is above the facility's maximum of {show(most, unit)}")
    return value


def _is_open(windows: tuple[str, ...], start: float, end: float) -> bool:
    while start < end:
        spans = [span for text in windows for span in Window(text).spans(start, datetime.UTC)]
        reach = max((closes for opens, closes in spans if opens <= start), default=start)
        if reach <= start:
            return False
        start = reach
    return True


def check_recipients(form: Form, contract: Contract | None) -> None:
    """Somebody who asks to be mailed would otherwise wait for a message that never comes."""
    for address in read_narrowing(form.narrowing()).notify:
        if not (contract and contract.channel_for(address)):
            field = next((name for name, value in form if value == address), "notify")
            raise InvalidFields("The form", {field: f"{no_mail_channel(address)}, or leave this empty"})


def form_of(agent: Agent[..., Any]) -> tuple[str, type[Form]]:
    """The argument through which an agent takes its form, and the form's class."""
    for name, kind in typing.get_type_hints(agent.function).items():
        if name != "return" and isinstance(kind, type) and issubclass(kind, Form):
            return name, kind
    raise BadInput(f"The agent {agent.name} takes no form. Give it an argument such as `form: team.TaskForm`.")
