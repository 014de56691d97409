"""How a person's decision reaches the ledger, whichever front they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from labwarden.errors import BadInput, Unencodable
from labwarden.runs.access import Access
from labwarden.trust.decisions import OpenRequest
from labwarden.trust.people import Person
from labwarden.trust.requests import Request

Act = Callable[[OpenRequest, Person], object]


def as_shown(access: Access, requests: Iterable[str | Request]) -> dict[str, str | None]:
    """By id, the version that was read. A `Request` object is refused if it has changed since."""
    return {access.request_id(one): None if isinstance(one, str) else one.shown for one in requests}


def decide(
    access: Access,
    requests: Iterable[str | Request],
    who: Callable[[], Person],
    act: Act,
    check: Callable[[list[Request]], None] = lambda batch: None,
) -> list[str]:
    """All or none. `who` is asked inside the transaction, so a token cannot be revoked in between."""
    if not (shown := as_shown(access, requests)):
        raise BadInput("Name at least one request. `labwarden inbox` lists them.")
    with access.store.transaction():
        person = who()
        opened = [OpenRequest(access.chain(), request_id, version) for request_id, version in shown.items()]
        check([one.request for one in opened])
        try:
            for one in opened:
                act(one, person)
        except Unencodable as error:
            raise BadInput(str(error)) from None
    return list(shown)
