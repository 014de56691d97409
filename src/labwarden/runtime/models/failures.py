"""How a request to a model fails. The kind decides whether it is sent again, and what it is charged."""

from __future__ import annotations

from labwarden.errors import Error


class RateLimited(Error):
    retry_after: float | None = None


class Unavailable(Error):
    """The server could not be reached, or failed."""

    retry_after: float | None = None


class BadReply(Error):
    """What the server sent is not a model's reply, or is one that broke off."""


class Rejected(Error):
    """The server will not take this request, so sending it again is pointless."""


class CutOff(Error):
    """The reply hit the token limit, as it would again."""


class Declined(Error):
    """The model refused, or a filter stopped its reply."""


class Timeout(TimeoutError):
    """The client's own time-out, under the same kind as the call's."""


def error_for_status(status: int, message: str, retry_after: float | None = None) -> Error:
    if status < 500 and status not in (408, 409, 429):
        return Rejected(message)
    error = RateLimited(message) if status == 429 else Unavailable(message)
    error.retry_after = retry_after
    return error


def unfinished(finish: str, refusal: str | None) -> Error:
    """For a finish reason other than a whole answer or whole tool calls."""
    if finish == "length":
        return CutOff("the reply hit the token limit, so none of it was used. Raise max_tokens in the model's settings")
    if finish == "content_filter":
        return Declined(f"the model declined to answer: {refusal or 'its provider stopped the reply'}")
    return BadReply("the provider failed in the middle of the reply, so none of it was used")
