"""Short-lived signed tokens that say "this lab permitted exactly this", for outside services to check."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labwarden.errors import Refused
from labwarden.ledger.keys import PublicKey, Signer
from labwarden.values.canonical import Row, digest
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

LIFETIME = 300  # seconds


def issue(signer: Signer, audience: str, subject: str, unique_id: str, claims: Mapping[str, object]) -> str:
    """A JWT, signed with EdDSA. `audience` is the tool's name, or `plan`."""
    import jwt

    now = int(time.time())
    registered = {"iss": f"labwarden:{signer.key_id}", "aud": audience, "sub": subject, "jti": unique_id}
    payload = {**claims, **registered, "iat": now, "exp": now + LIFETIME}
    return jwt.encode(payload, signer.private, "EdDSA", {"kid": signer.key_id, "typ": "labwarden+jwt"})


def check_credential(token: str, key: str | Path, tool: str, args: Mapping[str, object] | None = None) -> Row:
    """For the service: the token's claims, if the lab with this public key permitted this very call.

    The claim `jti` is the call's idempotency key. Remember it to refuse a second use.
    """
    import jwt

    keys = {public.key_id: public for public in PublicKey.all_in_file(key)}
    try:
        if (public := keys.get(str(jwt.get_unverified_header(token).get("kid")))) is None:
            raise jwt.InvalidTokenError("another key signed it")
        claims: Row = jwt.decode(token, public.key, ["EdDSA"], {"require": ["exp", "aud"]}, audience=tool)
    except jwt.InvalidTokenError as error:
        raise Refused("credential", f"The credential does not permit {tool}: {error}.") from None
    if args is not None and digest(_as_floats(plain(encode(dict(args))))) != digest(_as_floats(claims.get("args"))):
        raise Refused("credential", f"The credential permits {tool} with other arguments.")
    return claims


def sign_webhook(signer: Signer, message_id: str, body: str) -> dict[str, str]:
    """The headers of Standard Webhooks, with its Ed25519 signature `v1a`."""
    now = str(int(time.time()))
    signature = signer.sign(f"{message_id}.{now}.{body}")
    return {"webhook-id": message_id, "webhook-timestamp": now, "webhook-signature": f"v1a,{signature}"}


def check_webhook(body: bytes | str, headers: Mapping[str, str], key: str | Path) -> Row:
    """For the receiver: the message, if the lab with this public key sent it in the last five minutes."""
    given = {name.lower(): value for name, value in headers.items()}
    text = body.decode(errors="surrogateescape") if isinstance(body, bytes) else body
    sent, signature = given.get("webhook-timestamp", ""), given.get("webhook-signature", "").removeprefix("v1a,")
    signed = f"{given.get('webhook-id')}.{sent}.{text}"
    if not any(public.signed(signed, signature) for public in PublicKey.all_in_file(key)):
        raise Refused("webhook", "This message was not signed by the lab's key.")
    if not (sent.isdigit() and abs(time.time() - int(sent)) <= LIFETIME):
        raise Refused("webhook", "This message is more than five minutes old, so it may be a replay.")
    return dict(json.loads(text))


def _as_floats(value: object) -> Any:
    """JSON on its way to a service may turn 450.0 into 450."""
    if isinstance(value, dict):
        return {name: _as_floats(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_as_floats(item) for item in value]
    return float(value) if type(value) is int and abs(value) < 2**53 else value
