"""What the HTTP servers and clients of every front share."""

from __future__ import annotations

import contextlib
import ipaddress
import math
import socket
import time
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

from labwarden.errors import BadInput


def listen(port: int, host: str = "127.0.0.1") -> socket.socket:
    try:
        with contextlib.ExitStack() as on_error:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            # The protocol is named, so that asyncio sets no-delay.
            listener = on_error.enter_context(socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((host, port))
            listener.listen(2048)
            on_error.pop_all()
    except (OSError, OverflowError) as error:
        cause = str(getattr(error, "strerror", None) or error).rstrip(".")
        where, flags = ("", "--port") if host == "127.0.0.1" else (f" of {host}", "--port or --host")
        raise BadInput(f"Cannot listen on port {port}{where}: {cause}. Choose another with {flags}.") from None
    return listener


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def may_use_proxy(url: str) -> bool:
    """A site's proxy cannot reach this machine, and would be shown its tokens in clear."""
    return not is_loopback(urlsplit(url).hostname)


def seconds_to_wait(header: str | None) -> float | None:
    """A Retry-After header holds seconds or a date."""
    for read in (float, lambda date: parsedate_to_datetime(date).timestamp() - time.time()):
        with contextlib.suppress(ValueError, OverflowError):
            if header and math.isfinite(seconds := read(header)):
                return max(seconds, 0.0)
    return None
