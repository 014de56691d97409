"""Which calls labwarden's own agents make. A run replays by its calls, so it keeps the revision that it began with."""

from __future__ import annotations

from labwarden.ledger.journal import Journal
from labwarden.runtime.replay.call import scope_if_any

#: Raise it when a release changes the calls that a team role or a conversation makes.
LATEST = 2


def revision_of(journal: Journal) -> int:
    return int(journal.start.get("revision", 1))


def revision() -> int:
    """That of the run whose agent is asking. Outside a run it is the latest."""
    scope = scope_if_any()
    return LATEST if scope is None else revision_of(scope.session.journal)
