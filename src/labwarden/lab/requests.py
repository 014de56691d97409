"""`Lab` methods with which people see, decide and rate requests."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from labwarden.account.forks import with_outdated
from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.kinds.lab import RatingRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.reading import find_request
from labwarden.ledger.records import timestamp
from labwarden.trust.requests import Request, list_requests
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain

if TYPE_CHECKING:
    from labwarden.runs.decisions import Act
    from labwarden.trust.decisions import OpenRequest
    from labwarden.trust.people import Person


RequestRef = str | Request
_LONGEST_COMMENT = 2000


def _said(data: Mixed, *names: str) -> Row:
    return {"by": data["by"], "timestamp": timestamp(data["at"]), **{name: plain(data.get(name)) for name in names}}


class Requests(LabBase):
    def inbox(
        self, run: str | Run | None = None, *, group: str | None = None, everything: bool = False
    ) -> list[Request]:
        """Open requests, oldest first. With `everything`, also those decided, expired or withdrawn.

        A `group`, such as `alloys/anneal/approval`, holds the like requests of one campaign.
        """
        run_id = None if run is None else self._access.run_id(run)
        found = list_requests(self._store, run_id, everything) if self._access.exists else []
        requests = found and with_outdated(self._store, found)
        if group is None:
            return requests
        if found := [request for request in requests if request.group == group]:
            return found
        raise BadInput(f"No open request is in the group {group!r}. {suggest(group, {r.group for r in requests})}")

    def _decide(
        self,
        requests: Sequence[RequestRef | Iterable[RequestRef]],
        act: Act,
        check: Callable[[list[Request]], None] = lambda batch: None,
    ) -> list[Request]:
        from labwarden.runs.decisions import decide

        if any(isinstance(given, Run) for given in requests):
            raise BadInput("Decide a run's requests, not the run: `run.requests` lists them.")
        flat = [one for given in requests for one in ([given] if isinstance(given, str | Request) else given)]
        return [*map(self.request, decide(self._access, flat, lambda: self._access.person("approve"), act, check))]

    def approve(
        self,
        *requests: RequestRef | Iterable[RequestRef],
        edit: Mapping[str, object] | None = None,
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

                editing.check(opened.request, made.data.get("edit") or {}, self._access.journal(opened.request.run))

        return self._decide(requests, approve, lambda batch: check_batch(batch, max_cost, edits=bool(edit)))

    def deny(self, *requests: RequestRef | Iterable[RequestRef], reason: str | None = None) -> list[Request]:
        """The agent gets `lw.Refused`, with the reason. Denying a pause cancels the run."""
        return self._decide(requests, lambda opened, person: opened.deny(person, reason))

    def answer(self, request: RequestRef, value: object) -> Request:
        return self._decide([request], lambda opened, person: opened.answer(person, value))[0]

    def settle(self, request: RequestRef, outcome: str, value: object = None, reason: str | None = None) -> Request:
        """Say what became of a call in doubt: `"done"` with its result, `"retry"`, or `"failed"`."""
        return self._decide([request], lambda opened, person: opened.settle(person, outcome, value, reason))[0]

    def credential(self, request: RequestRef) -> str:
        """A five-minute token for an approved plan, which a service checks with `lw.check_credential`."""
        from labwarden.trust.credentials import issue

        person, found = self._access.person("run"), self.request(request)
        if (found.kind, found.state) != ("plan", "approved"):
            raise BadInput(
                f"Request {found.id} is not an approved plan. A tool gets its own from lw.call().credential."
            )
        self._store.tell({"kind": "credential", "request": found.id, **person.signature()})
        claims = {"run": found.run, "path": found.path, "args": found.args, "approved_by": found.votes}
        return issue(self._store.signer, "plan", found.agent, found.id, claims)

    def decisions(self, request: str | Request) -> list[Row]:
        """What people have said to a request, oldest first."""
        made = self._access.chain().decisions(self._access.request_id(request))
        return [_said(record.data, "via", "verdict", "reason", "edit", "pick", "value") for record in made]

    def rate(self, request: str | Request, score: int, *, comment: str | None = None) -> Row:
        """Rate what an agent recommended in a request, from 1 to 5. A person's newest rating is the one that counts."""
        person = self._access.person("approve")
        if type(score) is not int or not 1 <= score <= 5:
            raise BadInput(f"A rating is a whole number from 1 to 5, not {score!r}.")
        if len(comment or "") > _LONGEST_COMMENT:
            raise BadInput(f"A comment can have {_LONGEST_COMMENT} characters. Shorten it.")
        asked = find_request(self._store, self._access.request_id(request))[0].data
        # Not `run`, which would make a waiting run wake up to hear of it.
        about: RatingRecord = {"kind": "rating", "request": asked["id"], "campaign": asked["campaign"]}
        record = self._store.tell(
            {**about, "agent": asked["agent"], "score": score, "comment": comment, **person.signature()}
        )
        return _said(record.data, "request", "agent", "score", "comment")

    def ratings(self) -> list[Row]:
        """Oldest first."""
        return [_said(data, "request", "agent", "score", "comment") for data in self._access.told(RatingRecord)]
