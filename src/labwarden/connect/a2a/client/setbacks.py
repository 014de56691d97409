"""What the SDK's client errors mean for a task."""

from __future__ import annotations

import contextlib

import httpx
from a2a.client import A2AClientError
from a2a.utils.errors import A2AError, InternalError

from labwarden.connect.web import seconds_to_wait

_USUAL_WAIT, _LONGEST_WAIT = 1.0, 3600.0  # seconds


def status_of(error: Exception) -> int | None:
    return error.__cause__.response.status_code if isinstance(error.__cause__, httpx.HTTPStatusError) else None


def refusal_in(error: Exception) -> str | None:
    """What the provider said, if it clearly turned the request away. Anything else may pass."""
    response = getattr(error.__cause__, "response", None)
    if response is not None and 400 <= response.status_code < 500 and response.status_code not in (408, 429):
        with contextlib.suppress(ValueError, LookupError, TypeError, httpx.StreamError):
            return str(response.json()["error"]["message"])
        return f"it answered {response.status_code}."
    is_clear = isinstance(error, A2AError) and not isinstance(error, A2AClientError | InternalError)
    return str(error) if is_clear else None


def never_arrived(error: Exception) -> bool:
    return isinstance(error.__cause__, httpx.ConnectError | httpx.ConnectTimeout) or status_of(error) == 429


def asked_to_wait(error: Exception) -> float | None:
    """Seconds, if the provider is up and limits our rate."""
    if not isinstance(cause := error.__cause__, httpx.HTTPStatusError) or cause.response.status_code != 429:
        return None
    return min(seconds_to_wait(cause.response.headers.get("retry-after")) or _USUAL_WAIT, _LONGEST_WAIT)
