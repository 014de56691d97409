"""One-time links and signed-in browsers. They live in memory, so they end with the console."""

from __future__ import annotations

import secrets
import time
from dataclasses import dataclass, field

from labwarden.values.canonical import text_digest

LINK_LIFETIME = 15 * 60
SESSION_LIFETIME = 7 * 24 * 3600


@dataclass(frozen=True)
class Session:
    #: None stands for whoever started the console.
    token: str | None = field(repr=False)
    csrf: str = field(repr=False)
    expires: float


class Sessions:
    """Secrets are looked up by digest, so the time that a look-up takes tells nothing about them."""

    def __init__(self) -> None:
        self._links: dict[str, float] = {}
        self._sessions: dict[str, Session] = {}

    def new_code(self) -> str:
        code = secrets.token_urlsafe(24)
        self._links[text_digest(code)] = time.time() + LINK_LIFETIME
        return code

    def redeem(self, code: str) -> bool:
        return self._links.pop(text_digest(code), 0) > time.time()

    def open(self, token: str | None) -> str:
        """Returns the cookie's value."""
        cookie = secrets.token_urlsafe(32)
        self._sessions[text_digest(cookie)] = Session(token, secrets.token_urlsafe(32), time.time() + SESSION_LIFETIME)
        return cookie

    def find(self, cookie: str | None) -> Session | None:
        session = self._sessions.get(text_digest(cookie or ""))
        return session if session and session.expires > time.time() else None

    def close(self, cookie: str | None) -> None:
        self._sessions.pop(text_digest(cookie or ""), None)
