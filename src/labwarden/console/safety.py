"""What every HTTP exchange passes through before it reaches a page or the API."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_BODY = 4 << 20
READS = ("GET", "HEAD")
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?")  # any port, since a tunnel may change it
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
    " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}


class Safety:
    def __init__(self, app: ASGIApp, public_url: str | None = None) -> None:
        self._app = app
        public = urlsplit((public_url or "").lower())
        self._public_host = public.netloc or None
        self._public_origin = public.netloc and f"{public.scheme}://{public.netloc}"

    def _objection(self, method: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        # 1. A name that merely resolves to this machine is somebody else's site.
        if not (_LOOPBACK.fullmatch(host) or host == self._public_host):
            return 421, "The console does not answer to this host name. Use localhost, or start it with --url."
        # 2. Another site, or another port of this machine, may link here and do nothing more.
        own = {f"http://{host}", f"https://{host}", self._public_origin or None}
        if origin is not None and origin.lower() not in own:
            return 403, "This request came from another site, so it was refused."
        if method in READS:
            return None
        if headers.get("sec-fetch-site", "same-origin") != "same-origin":
            return 403, "This request came from another site, so it was refused."
        # 3. A body is bounded before it is read.
        length = headers.get("content-length", "0")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > LARGEST_BODY:
            return 413, f"A request needs a Content-Length of at most {LARGEST_BODY >> 20} MB. Send less."
        return None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                headers["Cache-Control"] = "no-cache" if scope["path"].startswith("/static/") else "no-store"
            await send(message)

        app = self._app
        if scope["type"] == "http" and (objection := self._objection(scope["method"], Headers(scope=scope))):
            app = JSONResponse({"ok": False, "error": objection[1]}, objection[0])
        await app(scope, receive, send_with_headers)
