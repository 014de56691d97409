"""What one console shares between requests, and who is making a request."""

from __future__ import annotations

import secrets
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request

from labwarden.console.resumer import Resumer
from labwarden.console.safety import READS
from labwarden.console.sessions import Sessions
from labwarden.console.views.pulse import Pulse, take_pulse
from labwarden.console.views.recent import Recent
from labwarden.errors import Error, Refused
from labwarden.lab.lab import CoreLab
from labwarden.ledger.store import account_name
from labwarden.trust.people import SCOPES, Person


class SignedOut(Error):
    """The request names nobody whom the lab knows."""


@dataclass
class Site:
    lab: CoreLab
    resumer: Resumer
    #: Cookies ignore ports, so each console on a machine needs a name of its own.
    cookie: str
    public_url: str | None
    sessions: Sessions = field(default_factory=Sessions)
    recent: Recent = field(default_factory=Recent)
    #: By source and sub-agent, what testing the suspects showed; None while that is under way.
    confirmations: dict[tuple[str, str], list[str] | None] = field(default_factory=dict)

    def identify(self, token: str | None) -> tuple[CoreLab, Person]:
        """Done for each request, so a revoked token stops working at once."""
        lab = self.lab if token is None else self.lab.acting_as(token)
        if not lab.store.exists:
            if token is not None:
                raise SignedOut("This lab has no people yet. Use the link that `labwarden console` printed.")
            return lab, Person(account_name(), frozenset(SCOPES), "account")
        try:
            person = lab.whoami()
        except Refused as refusal:
            raise SignedOut(str(refusal)) from None
        return lab, person.require("view")


@dataclass
class Visit:
    site: Site
    request: Request
    #: Acts as `person`.
    lab: CoreLab
    person: Person
    csrf: str = ""
    #: Taken before the page is read, so that no later change can go unnoticed.
    pulse: Pulse = field(init=False)

    def __post_init__(self) -> None:
        self.pulse = take_pulse(self.lab, self.site.resumer, dict(self.site.confirmations))

    @property
    def campaigns(self) -> set[str]:
        """Without those that are just a run and its forks."""
        runs = self.lab._access.runs()
        return {run.campaign for run in runs} - {run.id for run in runs}

    def may(self, scope: str) -> bool:
        return scope in self.person.scopes


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _visit(request: Request) -> Visit:
    site = site_of(request)
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        visit = Visit(site, request, *site.identify(token))
    elif session := site.sessions.find(request.cookies.get(site.cookie)):
        given = request.headers.get("x-csrf-token", "")
        if request.method not in READS and not secrets.compare_digest(given.encode(), session.csrf.encode()):
            raise Refused("csrf", "This page is out of date, so nothing was done. Reload it and try again.")
        visit = Visit(site, request, *site.identify(session.token), session.csrf)
    else:
        raise SignedOut("Sign in, or send a token as `Authorization: Bearer TOKEN`.")
    request.state.visit = visit
    return visit


Visiting = Annotated[Visit, Depends(_visit)]
