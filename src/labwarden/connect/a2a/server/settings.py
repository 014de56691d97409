"""What `labwarden serve --settings` reads: what is published, and who may call it."""

# ruff: noqa: RUF012  (Pydantic copies defaults)
from __future__ import annotations

import os
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from labwarden.connect.a2a.identity import private_address, web_address
from labwarden.errors import BadInput, suggest
from labwarden.trust.contract import Count, Names, Section, parse_rate
from labwarden.trust.contract_file import parse_model
from labwarden.values.cel import Condition
from labwarden.values.text import read_text

SCOPES = {
    "tasks.start": "start tasks, and answer their questions",
    "tasks.read": "get, list and follow tasks",
    "tasks.cancel": "cancel tasks",
    "tasks.push": "manage push notifications",
    "artifacts.read": "see results and partial results",
}
RULE_VARIABLES = ("caller", "skill", "input", "use", "delegation")


def _rate(text: str) -> str:
    parse_rate(text)
    return text


def _condition(source: str) -> str:
    Condition(source, RULE_VARIABLES)
    return source


def _scopes(scopes: list[str]) -> list[str]:
    for scope in scopes:
        if scope not in SCOPES:
            raise ValueError(f"there is no scope {scope!r}. {suggest(scope, SCOPES)}")
    return scopes


def _as_written(value: object) -> object:
    if type(value) is float:
        raise ValueError('put it in quotes, as in "2.10", since YAML reads that as the number 2.1')
    return str(value) if type(value) is int else value


Rate = Annotated[str, AfterValidator(_rate)]
Text = Annotated[str, BeforeValidator(_as_written)]


class Skill(Section):
    quality: str = ""
    """How well the agent does its work, as its owner has measured."""
    limits: str = ""
    """What it should not be used for."""
    examples: Names = []
    accepts: Names = ["*/*"]
    """The media types that its file arguments take."""


class Issuer(Section):
    issuer: str
    audience: str
    jwks: Annotated[str, AfterValidator(private_address)]
    """Where the issuer publishes its keys."""


class KnownCaller(Section):
    attributes: dict[str, object] = {}
    """For rules. They override a JWT's claims."""
    scopes: Annotated[Names, AfterValidator(_scopes)] = []
    """For a certificate, which carries none of its own."""
    rate: Rate | None = None


class Rule(Section):
    require: Annotated[str, AfterValidator(_condition)]
    """CEL. A task starts only if every rule gives true."""
    otherwise: str = "A rule of this lab does not allow it."
    """What the caller is told."""


class Tls(Section):
    certificate: str
    key: str
    clients: str | None = None
    """The certificate of the authority that signs callers' certificates."""


class Settings(Section):
    name: Text | None = None
    description: str | None = None
    version: Text | None = None
    url: Annotated[str, AfterValidator(private_address)] | None = None
    """The address that callers use, if it is not the one that the server binds."""
    skills: dict[str, Annotated[Skill, BeforeValidator(lambda value: value or {})]] = {}
    """The agents to publish. By default, all in the file whose names do not start with `_`."""
    authentication: Literal["required", "none"] = "required"
    issuers: dict[Annotated[str, Field(pattern=r"^[\w.-]+$")], Issuer] = {}
    callers: dict[str, KnownCaller] = {}
    tls: Tls | None = None
    rules: list[Rule] = []
    rate: Rate = "6000/min"
    """Requests from each caller."""
    max_request_bytes: Count = 4 << 20
    push_to: Annotated[Names, AfterValidator(lambda urls: [web_address(url) for url in urls])] = []
    """Push notifications go only to addresses under these."""
    older_clients: bool = True
    """Also speak version 0.3, whose fields then appear on the card."""
    repeated_ids: Literal["same-task", "new-task"] = "same-task"
    """`new-task` is for clients that reuse message ids. A retry then does its work twice."""

    @model_validator(mode="after")
    def _check_callers(self) -> Self:
        if "cert" in self.issuers:
            raise ValueError("the name `cert` is kept for callers with certificates. Rename that issuer")
        for name, caller in self.callers.items():
            if caller.scopes and not name.startswith("cert:"):
                raise ValueError(f"the scopes of {name} come from its token. Remove them from `callers:`")
            if name.startswith("cert:") and not (self.tls and self.tls.clients):
                raise ValueError(f"{name} is known by a certificate, so `tls:` needs `clients:`")
        return self


def load_settings(path: str | os.PathLike[str] | None) -> Settings:
    if path is None:
        return Settings()
    file = Path(path).expanduser().absolute()
    settings, origin = parse_model(Settings, read_text(file), str(file))
    if not settings.model_fields_set:  # as a failed save leaves it, which must not lift its rules
        raise BadInput(f"{file} has no settings. Fill it in, or leave --settings out.")
    for key, name in settings.tls or ():
        if name is not None:
            if not (found := file.parent / Path(name).expanduser()).is_file():
                raise BadInput(f"{origin.field('tls', key)}: there is no file {found}. Check the path.")
            setattr(settings.tls, key, str(found))
    return settings
