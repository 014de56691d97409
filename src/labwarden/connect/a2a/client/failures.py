"""How a remote call fails. The class's name is the `kind` of the `lw.ToolFailed` that the agent gets."""

from __future__ import annotations

from labwarden.errors import Error, NotDone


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
