"""What the HTTP clients of every protocol share."""

from __future__ import annotations

import contextlib
import ipaddress
import math
import time
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit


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
