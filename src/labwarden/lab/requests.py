"""`Lab` methods with which people see and decide requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from labwarden.account.forks import with_outdated
from labwarden.errors import BadInput, Unencodable, suggest
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.reading import find_request
from labwarden.trust.requests import Request, list_requests, view_now

if TYPE_CHECKING:
    from labwarden.trust.decisions import OpenRequest
    from labwarden.trust.people import Person

RequestRef = str | Request


class Deciding(LabBase):
    def inbox(
        self, run: str | Run | None = None, *, group: str | None = None, everything: bool = False
    ) -> list[Request]:
        """Open requests, oldest first. With `everything`, also those decided, expired or withdrawn.

        A `group`, such as `alloys/anneal/approval`, holds the like requests of one campaign.
        """
        run_id = None if run is None else self._run_id(run)
        requests = with_outdated(self._store, list_requests(self._store, run_id, everything)) if self._exists else []
        if group is None:
            return requests
        if found := [request for request in requests if request.group == group]:
            return found
        raise BadInput(f"No open request is in the group {group!r}. {suggest(group, {r.group for r in requests})}")

    def request(self, request: RequestRef) -> Request:
        request_id = self._request_id(request)
        found = view_now(self._chain(), *find_request(self._store, request_id))
        return with_outdated(self._store, [found])[0]

    def _request_id(self, request: RequestRef) -> str:
        return self._store.resolve("requests", request) if isinstance(request, str) else request.id

    def _decide(
        self,
        requests: Iterable[RequestRef | Iterable[RequestRef]],
        decide: Callable[[OpenRequest, Person], Any],
        check: Callable[[list[Request]], None] = lambda batch: None,
        scope: str = "approve",
    ) -> list[Request]:
        """All or none. A `Request` object is refused if it has changed since it was read."""
        from labwarden.trust.decisions import OpenRequest

        requests = list(requests)
        if any(isinstance(given, Run) for given in requests):
            raise BadInput("Decide a run's requests, not the run: `run.requests` lists them.")
        flat = [one for given in requests for one in ([given] if isinstance(given, str | Request) else given)]
        shown = {self._request_id(one): None if isinstance(one, str) else one.shown for one in flat}
        if not shown:
            raise BadInput("Name at least one request. `labwarden inbox` lists them.")
        with self._store.transaction():
            person = self._person(scope)
            opened = [OpenRequest(self._chain(), request_id, version) for request_id, version in shown.items()]
            check([one.request for one in opened])
            try:
                for one in opened:
                    decide(one, person)
            except Unencodable as error:
                raise BadInput(str(error)) from None
        return [self.request(request_id) for request_id in shown]

    def approve(
        self,
        *requests: RequestRef | Iterable[RequestRef],
        edit: Mapping[str, Any] | None = None,
        pick: int | None = None,
        reason: str | None = None,
        max_cost: Mapping[str, float] | None = None,
    ) -> list[Request]:
        """Record an approval; `resume`, a live run or a worker then goes on. `pick` counts options from 1."""
        from labwarden.trust.decisions import check_batch

        def approve(opened: OpenRequest, person: Person) -> None:
            made = opened.approve(person, reason, edit, pick)
            if edit and opened.request.kind == "plan":  # a refusal takes the decision back with its transaction
                from labwarden.team import editing

                editing.check(opened.request, made.data.get("edit") or {}, self._journal(opened.request.run))

        return self._decide(requests, approve, lambda batch: check_batch(batch, max_cost, edits=bool(edit)))

    def deny(self, *requests: RequestRef | Iterable[RequestRef], reason: str | None = None) -> list[Request]:
        """The agent gets `lw.Refused`, with the reason. Denying a pause cancels the run."""
        return self._decide(requests, lambda opened, person: opened.deny(person, reason))

    def answer(self, request: RequestRef, value: Any) -> Request:
        return self._decide([request], lambda opened, person: opened.answer(person, value))[0]

    def settle(self, request: RequestRef, outcome: str, value: Any = None, reason: str | None = None) -> Request:
        """Say what became of a call in doubt: `"done"` with its result, `"retry"`, or `"failed"`."""
        return self._decide([request], lambda opened, person: opened.settle(person, outcome, value, reason))[0]

    def credential(self, request: RequestRef) -> str:
        """A five-minute token for an approved plan, which a service checks with `lw.check_credential`."""
        from labwarden.trust.credentials import issue

        person, found = self._person("run"), self.request(request)
        if (found.kind, found.state) != ("plan", "approved"):
            raise BadInput(
                f"Request {found.id} is not an approved plan. A tool gets its own from lw.call().credential."
            )
        self._store.tell({"kind": "credential", "request": found.id, **person.signature()})
        claims = {"run": found.run, "path": found.path, "args": found.args, "approved_by": found.votes}
        return issue(self._store.signer, "plan", found.agent, found.id, claims)
