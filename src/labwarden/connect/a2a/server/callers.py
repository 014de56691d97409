"""Who is calling, and whether they may. What a task may then do is for the contract alone."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field

import httpx
import jwt

from labwarden.connect.a2a.identity import ALGORITHMS
from labwarden.connect.a2a.server.denials import Forbidden, TooOften, Unauthenticated, Unavailable
from labwarden.connect.a2a.server.settings import RULE_VARIABLES, SCOPES, Issuer, KnownCaller, Settings
from labwarden.connect.web import may_use_proxy
from labwarden.errors import Refused
from labwarden.trust import people
from labwarden.trust.contract import parse_rate
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row
from labwarden.values.cel import Condition, ConditionError

_KEYS_LAST = 300  # seconds, so that a key which the issuer withdraws stops working
_LOOK_AGAIN = 2  # seconds between fetches that an unknown key id may cause
_CLOCK_SKEW = 5

log = logging.getLogger("labwarden.a2a")


@dataclass(frozen=True)
class Caller:
    person: people.Person
    attributes: Row = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.person.name

    def may(self, scope: str) -> bool:
        return scope in self.person.scopes

    def require(self, scope: str) -> None:
        if not self.may(scope):
            raise Forbidden(f"{self.name} lacks the scope {scope!r}. Ask the lab's owner for a token that has it.")


class _IssuerKeys:
    def __init__(self, issuer: Issuer) -> None:
        self._url = issuer.jwks
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched = self._tried = float("-inf")
        self._fetching = asyncio.Lock()

    def _has(self, key_id: str | None) -> bool:
        return key_id in self._keys and time.monotonic() - self._fetched < _KEYS_LAST

    async def find(self, key_id: str | None) -> jwt.PyJWK:
        if not self._has(key_id):
            async with self._fetching:
                if not self._has(key_id) and time.monotonic() - self._tried > _LOOK_AGAIN:
                    await self._fetch()
        if self._has(key_id):
            return self._keys[key_id]
        if time.monotonic() - self._fetched >= _KEYS_LAST:
            raise Unavailable("The keys of this token's issuer cannot be fetched now. Try again later.")
        raise jwt.InvalidTokenError("the issuer has no such key")

    async def _fetch(self) -> None:
        try:
            async with httpx.AsyncClient(timeout=10, trust_env=may_use_proxy(self._url)) as http:
                keys = jwt.PyJWKSet.from_dict((await http.get(self._url)).raise_for_status().json()).keys
            self._keys = {key.key_id: key for key in keys} | ({None: keys[0]} if len(keys) == 1 else {})
            self._fetched = time.monotonic()
        except (httpx.HTTPError, jwt.PyJWTError, ValueError, AttributeError) as error:
            log.warning("Cannot fetch the keys at %s: %s", self._url, error)
        self._tried = time.monotonic()


class Callers:
    def __init__(self, settings: Settings, chain: LabChain) -> None:
        self._settings = settings
        self._chain = chain
        self._keys = {name: _IssuerKeys(issuer) for name, issuer in settings.issuers.items()}
        self._rules = [(Condition(rule.require, RULE_VARIABLES), rule.otherwise) for rule in settings.rules]
        rates = {settings.rate, *(caller.rate for caller in settings.callers.values() if caller.rate)}
        self._rates = {rate: parse_rate(rate) for rate in rates}
        self._recent: defaultdict[str, deque[float]] = defaultdict(deque)

    def _known(self, name: str) -> KnownCaller:
        return self._settings.callers.get(name) or KnownCaller()

    async def identify(self, authorization: str | None, certificate: Row | None) -> Caller:
        """`certificate` is one that the TLS handshake has verified. A colon keeps names of different kinds apart."""
        claims: Row = {}
        scheme, _, token = (authorization or "").partition(" ")
        if self._settings.authentication == "none":
            person = people.Person("anonymous:", frozenset(SCOPES), "none")
        elif authorization is None and certificate:
            claims = {key: value for part in certificate["subject"] for key, value in part}
            name = f"cert:{claims.get('commonName', '')}"
            person = people.Person(name, frozenset(self._known(name).scopes), "certificate")
        elif scheme.lower() != "bearer" or not token.strip():
            raise Unauthenticated("Send `Authorization: Bearer TOKEN`. The lab's owner gives out tokens.")
        elif "." in token:
            person, claims = await self._read_jwt(token.strip())
        else:
            try:
                person = people.authenticate(self._chain.refresh(), token)
            except Refused as refusal:
                raise Unauthenticated(str(refusal)) from None
        return Caller(person, claims | self._known(person.name).attributes)

    async def _read_jwt(self, token: str) -> tuple[people.Person, Row]:
        try:
            claimed = jwt.decode(token, options={"verify_signature": False}).get("iss")
            name = next((name for name, one in self._settings.issuers.items() if one.issuer == claimed), None)
            if name is None:
                raise jwt.InvalidTokenError("this lab does not trust its issuer")
            issuer, header = self._settings.issuers[name], jwt.get_unverified_header(token)
            if header.get("alg") not in ALGORITHMS:
                raise jwt.InvalidTokenError("it is not signed with a public-key algorithm")
            claims = jwt.decode(
                token,
                (await self._keys[name].find(header.get("kid"))).key,
                ALGORITHMS,
                audience=issuer.audience,
                issuer=issuer.issuer,
                leeway=_CLOCK_SKEW,
                options={"require": ["exp", "sub", "aud"]},
            )
        except (jwt.PyJWTError, TypeError, ValueError) as error:
            raise Unauthenticated(f"The token is refused: {error}. Get a new one from its issuer.") from None
        granted = claims.get("scope", claims.get("scp"))
        granted = granted.split() if isinstance(granted, str) else granted if isinstance(granted, list) else []
        scopes = frozenset(scope for scope in SCOPES if scope in granted)  # an issuer cannot make approvers
        return people.Person(f"{name}:{claims['sub']}", scopes, "jwt", claims["exp"]), claims

    def count_request(self, caller: Caller) -> None:
        rate = self._known(caller.name).rate or self._settings.rate
        (most, window), recent, now = self._rates[rate], self._recent[caller.name], time.monotonic()
        while recent and recent[0] <= now - window:
            recent.popleft()
        if len(recent) >= most:
            raise TooOften(rate, recent[0] + window - now)
        recent.append(now)

    def check_rules(self, caller: Caller, **facts: object) -> None:
        """A rule that cannot be evaluated refuses."""
        person = caller.person
        who = {"name": person.name, "via": person.via, "scopes": sorted(person.scopes), "attributes": caller.attributes}
        for condition, otherwise in self._rules:
            try:
                if condition.holds({"caller": who, **facts}):
                    continue
            except ConditionError as error:
                log.warning("The rule `%s` cannot be evaluated for %r: %s", condition.source, caller.name, error)
            raise Forbidden(otherwise)
