"""Reaching one provider: its address, our credentials, and its card once the signature holds."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import ssl
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from urllib.parse import urlsplit

import httpx
import jwt
from a2a.client import Client, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.types import AgentCard
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH
from a2a.utils.errors import InvalidParamsError
from a2a.utils.signing import SignatureVerificationError, create_signature_verifier
from google.protobuf.json_format import ParseError

from labwarden.connect.a2a import EXTENSION, parts
from labwarden.connect.a2a.client.failures import CardRefused, NotAccepted, Unreachable
from labwarden.connect.a2a.identity import ALGORITHMS, KEYS_PATH, private_address, public_jwk
from labwarden.connect.a2a.registry import Registry
from labwarden.connect.web import may_use_proxy
from labwarden.errors import BadInput
from labwarden.ledger.keys import PublicKey
from labwarden.ledger.kinds.lab import A2ACardRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.values.canonical import Json, Row
from labwarden.values.text import parse_json, read_text

_LARGEST_CARD = 2 << 20
# A stream that is silent for this long is opened again.
_TIMEOUT = httpx.Timeout(60, connect=10)


def _read_keys(path: str) -> list[Row]:
    """A lab's public.pem, or anyone's JWK or JWK set."""
    if not (text := read_text(path)).lstrip().startswith("{"):
        return [public_jwk(PublicKey.from_file(path))]
    found = parse_json(text, path)
    return list(found.get("keys", [found]))


def _origin(url: str) -> tuple[str, str | None, int] | None:
    try:
        at = urlsplit(url)
        host = "127.0.0.1" if at.hostname == "localhost" else at.hostname
        return at.scheme, host, at.port or (443 if at.scheme == "https" else 80)
    except ValueError:
        return None


def base_address(url: str) -> str:
    try:
        return private_address(url.strip().removesuffix(AGENT_CARD_WELL_KNOWN_PATH).rstrip("/"))
    except ValueError as error:
        raise BadInput(f"{error}.") from None


@functools.cache
def _default_tls() -> ssl.SSLContext:
    return httpx.create_ssl_context()


class Bearer(httpx.Auth):
    """A task may outlast its token, so a refused one is looked up again."""

    def __init__(self, look_up: Callable[[], str | None]) -> None:
        self._look_up = look_up
        self._token = look_up()

    async def async_auth_flow(self, request: httpx.Request) -> AsyncGenerator[httpx.Request, httpx.Response]:
        if (sent := self._token) is not None:
            request.headers["Authorization"] = f"Bearer {sent}"
        if (yield request).status_code == 401:
            with contextlib.suppress(Exception):  # the provider's own refusal is then what is reported
                self._token = await asyncio.to_thread(self._look_up)
            if self._token not in (None, sent):
                request.headers["Authorization"] = f"Bearer {self._token}"
                yield request


@dataclass
class Provider:
    url: str
    auth: Bearer | None = None
    #: A file with the key that must have signed the card. Without it, the key first seen is pinned.
    key: str | None = None
    unsigned: bool = False
    authority: str | None = None
    certificate: tuple[str, str] | None = None

    def _tls(self) -> ssl.SSLContext:
        if not (self.authority or self.certificate):
            return _default_tls()
        try:
            context = ssl.create_default_context(cafile=self.authority)
            if self.certificate:
                context.load_cert_chain(*self.certificate)
        except OSError as error:
            raise NotAccepted(f"The certificates for {self.url} cannot be used: {error}. Give PEM files.") from None
        return context

    def http(self) -> httpx.AsyncClient:
        headers = {"A2A-Extensions": EXTENSION}
        return httpx.AsyncClient(
            auth=self.auth, headers=headers, timeout=_TIMEOUT, verify=self._tls(), trust_env=may_use_proxy(self.url)
        )

    def is_own(self, url: str) -> bool:
        return _origin(url) == _origin(self.url)

    async def _get(self, http: httpx.AsyncClient, url: str) -> Json:
        """With no token, which goes only to a provider whose card has been checked."""
        request, body = http.build_request("GET", url), bytearray()
        try:
            response = await http.send(request, stream=True, auth=None)
            try:
                async for chunk in response.raise_for_status().aiter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_CARD:
                        raise CardRefused(f"{url} is larger than any card should be. Check the address.")
            finally:
                await response.aclose()
            return json.loads(body)
        except httpx.HTTPError as error:
            problem = str(error).partition("\n")[0] or type(error).__name__
            raise Unreachable(f"Cannot read {url}: {problem}. Check that the agent is being served.") from None
        except (ValueError, RecursionError):
            raise CardRefused(f"{url} is not JSON. Check the address.") from None

    async def _offered_keys(self, http: httpx.AsyncClient, card: AgentCard) -> list[Row]:
        """Only the provider's own server is asked, whatever address its card gives for keys."""
        url = self.url + KEYS_PATH
        try:
            named = json.loads(jwt.utils.base64url_decode(card.signatures[0].protected)).get("jku", "")
            found = await self._get(http, named if self.is_own(named) else url)
            return list(found["keys"])
        except (ValueError, AttributeError, LookupError, TypeError, Unreachable):
            raise CardRefused(f"The card of {self.url} is signed, but its key is not at {url}. Give `key`.") from None

    async def _signer(self, http: httpx.AsyncClient, card: AgentCard, known: A2ACardRecord | None) -> Row | None:
        pinned = known["key_pinned"] if known else None
        if not card.signatures:
            if self.key or pinned or not (self.unsigned or (known and known["listed"])):
                remedy = (
                    "It should be" if self.key or pinned else "If you trust the address, allow that with `unsigned`"
                )
                raise CardRefused(f"The card of {self.url} is not signed. {remedy}.")
            return None
        keys = _read_keys(self.key) if self.key else [pinned] if pinned else await self._offered_keys(http, card)
        for key in keys:
            try:
                usable = jwt.PyJWK(key)
                create_signature_verifier(lambda *_, usable=usable: usable, ALGORITHMS)(card)
                return key
            except (SignatureVerificationError, jwt.PyJWTError, ValueError, TypeError, AttributeError):
                continue
        renew = f" If its key was replaced on purpose, run `labwarden cards forget {self.url}`." if pinned else ""
        raise CardRefused(f"The card of {self.url} was altered, or signed by another key. Ask its owner.{renew}")

    async def card(
        self, http: httpx.AsyncClient, registry: Registry, by: Author, listed: bool = False
    ) -> tuple[AgentCard, Row]:
        """Fetched, checked and noted in the registry. It comes as the SDK's type and as plain JSON."""
        try:
            card = parse_agent_card(await self._get(http, self.url + AGENT_CARD_WELL_KNOWN_PATH))
            described = parts.read_struct(card)
        except (ParseError, InvalidParamsError, RecursionError) as error:
            raise CardRefused(f"What {self.url} serves is not an agent card: {error}") from None
        key = await self._signer(http, card, registry.entries().get(self.url))
        usable = [one for one in card.supported_interfaces if one.protocol_binding in ("JSONRPC", "HTTP+JSON")]
        if not (own := [one for one in usable if self.is_own(one.url)]):
            where = f"sends callers to {usable[0].url!r:.200}. Call it there" if usable else "offers no HTTP binding"
            raise CardRefused(f"The card of {self.url} {where}.")
        registry.keep(self.url, described, key, by, listed)
        reachable = AgentCard(supported_interfaces=own, capabilities=card.capabilities)
        return reachable, described


def client_for(http: httpx.AsyncClient, card: AgentCard) -> Client:
    bindings = ["JSONRPC", "HTTP+JSON"]
    config = ClientConfig(httpx_client=http, polling=True, supported_protocol_bindings=bindings)
    return ClientFactory(config).create(card)
