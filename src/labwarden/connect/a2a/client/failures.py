"""How a remote call fails. The class's name is the `kind` of the `lw.ToolFailed` that the agent gets."""

from __future__ import annotations

import contextlib

import httpx
from a2a.client import A2AClientError
from a2a.utils.errors import A2AError, InternalError

from labwarden.connect.web import seconds_to_wait
from labwarden.errors import Error, NotDone

_USUAL_WAIT, _LONGEST_WAIT = 1.0, 3600.0  # seconds


class RemoteFailure(Error):
    #: Whether another provider may be tried.
    falls_back = True


class Unreachable(RemoteFailure, NotDone):
    """No task was started, because the provider did not answer."""


class CardRefused(RemoteFailure, NotDone):
    """The card is unsigned, altered, signed by another key, or sends us elsewhere."""


class NotAccepted(RemoteFailure, NotDone):
    """The request does not fit the card, or the provider turned it away."""


class ProviderLost(RemoteFailure):
    """The provider stopped answering. Its task may or may not go on."""


class Detached(RemoteFailure):
    """We lack the token or key to reach a task that was sent, and that may well be going on."""

    falls_back = False


class TaskFailed(RemoteFailure):
    pass


class BadResult(RemoteFailure):
    pass


class Declined(RemoteFailure):
    """Somebody said no, here or there. Asking another provider would go around them."""

    falls_back = False


class Cancelled(RemoteFailure):
    falls_back = False


# What the SDK's client errors mean for a task.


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
