"""Named people, their tokens and scopes. The ledger holds only a digest of each token."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass

from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.kinds.lab import PersonRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.store import account_name
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import text_digest

SCOPES = {
    "view": "read runs and requests",
    "approve": "decide requests and give standing grants",
    "run": "start, resume and fork runs",
    "steer": "pause, cancel and stop runs, turn knobs and send messages",
    "admin": "manage people, secrets and contracts",
}

#: The agent whose code, or whose tool, is running. No person can be acting there.
acting_agent: ContextVar[str | None] = ContextVar("acting_agent", default=None)


@dataclass(frozen=True)
class Person:
    name: str
    scopes: frozenset[str]
    #: How they were known: `account`, `token`, `grant` or `review`.
    via: str = "token"
    expires: float | None = None

    def require(self, scope: str) -> Person:
        if scope not in self.scopes:
            raise Refused(
                "scope",
                f"{self.name} lacks the scope {scope!r}. Ask the lab's owner for a token that has it.",
            )
        return self

    def signature(self) -> Author:
        return {"by": self.name, "via": self.via}


def _current(chain: LabChain) -> dict[str, PersonRecord]:
    """A person's newest record replaces the older ones, so a new token ends the old."""
    latest = {record["name"]: record for record in chain.of_kind(PersonRecord)}
    return {name: data for name, data in latest.items() if data["token"] is not None}


def _person(data: PersonRecord) -> Person:
    return Person(data["name"], frozenset(data["scopes"]), expires=data["expires"])


def people(chain: LabChain) -> dict[str, Person]:
    """Everyone who may act now."""
    found = {name: _person(data) for name, data in _current(chain).items()}
    found = {name: person for name, person in found.items() if (person.expires or float("inf")) > time.time()}
    return {**found, chain.owner: Person(chain.owner, frozenset(SCOPES), "account")}


def approver_since(chain: LabChain, name: str, seq: int) -> Person | None:
    """The person, if they may approve and have not been revoked since this place in the lab chain.

    A new token does not bring back what was done with one that had to be revoked.
    """
    person = people(chain).get(name)
    later = (data for data in chain.of_kind(PersonRecord) if data["seq"] > seq)
    was_revoked = any(data["name"] == name and data["token"] is None for data in later)
    return person if person and "approve" in person.scopes and not was_revoked else None


def authenticate(chain: LabChain, token: str) -> Person:
    digest = text_digest(token.strip())
    for data in _current(chain).values():
        if secrets.compare_digest(data["token"] or "", digest) and (data["expires"] or float("inf")) > time.time():
            return _person(data)
    raise Refused("token", "This token is unknown, expired or revoked. Ask the lab's owner for a new one.")


def identify(chain: LabChain, token: str | None) -> Person:
    """The token's holder, or with no token the owner at their own account."""
    if agent := acting_agent.get():
        raise Refused("self-approval", f"{agent} is an agent, and only a person can do this. Use lw.ask.")
    if token is not None:
        return authenticate(chain, token)
    if account_name() != chain.owner:
        raise Refused("identity", f"This lab belongs to {chain.owner}. Ask them for a token, and set LABWARDEN_TOKEN.")
    return people(chain)[chain.owner]


def add_person(chain: LabChain, admin: Person, name: str, scopes: Iterable[str], lifetime: float | None) -> str:
    """Returns the token, which cannot be shown again."""
    admin.require("admin")
    name, wanted = name.strip(), sorted(set(scopes))
    if not re.fullmatch(r"[^\W_][\w.@' -]{0,63}", name):
        raise BadInput(f"{name!r} is not a name. Use letters, digits, spaces and . _ @ -")
    for known in {chain.owner, *_current(chain)} - {name}:
        if known.casefold() == name.casefold():  # or one person could vote twice by accident
            raise BadInput(f"{known!r} is already in this lab. Use that spelling to give them a new token.")
    for scope in wanted:
        if scope not in SCOPES and "." not in scope:  # dotted scopes belong to the protocol fronts
            raise BadInput(f"There is no scope {scope!r}. {suggest(scope, SCOPES)}")
    token = "lw_" + secrets.token_urlsafe(32)
    expires = time.time() + lifetime if lifetime else None
    held = text_digest(token)
    chain.tell(
        {"kind": "person", "name": name, "scopes": wanted, "token": held, "expires": expires, **admin.signature()}
    )
    return token


def revoke_person(chain: LabChain, admin: Person, name: str) -> None:
    admin.require("admin")
    if name not in _current(chain):
        raise BadInput(f"{name!r} has no token in this lab. {suggest(name, _current(chain))}")
    chain.tell({"kind": "person", "name": name, "scopes": [], "token": None, "expires": None, **admin.signature()})
