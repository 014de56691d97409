"""Runs the console on loopback."""

from __future__ import annotations

import contextlib
import tempfile
import threading
import time
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit

import uvicorn

from labwarden.connect.web import listen
from labwarden.console.app import create_app
from labwarden.console.resumer import Resumer
from labwarden.console.site import Site
from labwarden.errors import BadInput, Error
from labwarden.lab.lab import CoreLab


def _check_url(url: str) -> str:
    with contextlib.suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and url.rstrip("/").endswith(f"//{parts.netloc}"):
            return url.rstrip("/")
    raise BadInput(f"{url!r} is not an address for the console. Give one with no path, as in https://lab.example.org.")


class Console:
    """It serves in a thread from the moment that it is made. `url` and `port` say where."""

    def __init__(self, lab: CoreLab, port: int, url: str | None) -> None:
        public_url = _check_url(url) if url else None
        if lab.store.exists:
            lab.whoami()  # a link must not promise more than its maker has
        self._leftovers = contextlib.ExitStack()
        self._listener = listen(port)
        self.port: int = self._listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._site = Site(lab, Resumer(lab._access), f"labwarden-{self.port}", public_url)
        self._server = uvicorn.Server(
            uvicorn.Config(
                create_app(self._site),
                log_config=None,  # its own would close the log files of the notebook that it serves from
                log_level="warning",
                access_log=False,
                ws="none",
                lifespan="off",
                loop="asyncio",
                server_header=False,
                timeout_graceful_shutdown=2,
            )
        )
        self._thread = threading.Thread(target=self._server.run, args=([self._listener],), name="console", daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                self._listener.close()
                raise Error("The console could not start. The lines above say why.")
            time.sleep(0.005)
        self._site.resumer.start()

    def link(self) -> str:
        """It works once, and signs in as whoever this console's `Lab` acts as."""
        return f"{self.url}/sign-in?code={self._site.sessions.new_code()}"

    def _link_file(self) -> Path:
        """A page, readable by this account alone, that leads a browser to a new link."""
        folder = self._leftovers.enter_context(tempfile.TemporaryDirectory(prefix="labwarden-"))
        page = Path(folder, "console.html")
        page.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={self.link()}">')
        return page

    def wait(self) -> None:
        """Block until it is closed."""
        self._thread.join()

    def close(self) -> None:
        """Runs that it has started go on."""
        self._server.should_exit = True
        self._thread.join()
        self._site.resumer.close()
        self._leftovers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
