"""The addresses and keys by which either side of A2A knows the other."""

from __future__ import annotations

from urllib.parse import urlsplit

from jwt.algorithms import OKPAlgorithm

from labwarden.connect.web import is_loopback
from labwarden.ledger.keys import PublicKey
from labwarden.values.canonical import Row

KEYS_PATH = "/.well-known/jwks.json"
#: Public-key algorithms only: with `none` or a shared secret, anyone who has the public key could sign.
ALGORITHMS = ["EdDSA", "ES256", "ES384", "ES512", "PS256", "PS384", "PS512", "RS256", "RS384", "RS512"]


def public_jwk(key: PublicKey) -> Row:
    return {**OKPAlgorithm.to_jwk(key.key, as_dict=True), "kid": key.key_id, "alg": "EdDSA", "use": "sig"}


def web_address(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or "@" in parts.netloc:
        raise ValueError(f"{text!r} is not a web address, such as https://agents.lab.example")
    return text


def private_address(text: str) -> str:
    """One to which a token may be sent, or from which keys may be taken."""
    if not web_address(text).startswith("https:") and not is_loopback(urlsplit(text).hostname):
        raise ValueError(f"{text} is neither https nor on this machine, so others could read and alter its traffic")
    return text
