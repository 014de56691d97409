"""`Lab` methods that measure how the collaboration is going."""

from __future__ import annotations

from typing import Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase
from labwarden.ledger.kinds.lab import RatingRecord
from labwarden.ledger.reading import find_request, listed_runs
from labwarden.ledger.records import Fields, timestamp
from labwarden.trust.requests import Request
from labwarden.values.decoding import plain

_LONGEST_COMMENT = 2000


def _said(data: Fields, *names: str) -> dict[str, Any]:
    return {"by": data["by"], "timestamp": timestamp(data["at"]), **{name: plain(data.get(name)) for name in names}}


class Measuring(LabBase):
    def metrics(self, campaign: str | None = None) -> dict[str, Any]:
        """Success, cost, waiting, signs of rubber-stamping, recovery, calibration and ratings, from the ledger."""
        from labwarden.provenance.metrics.history import History
        from labwarden.provenance.metrics.measures import measure

        campaigns = {run.campaign for run in listed_runs(self._store)} if self._exists else set()
        if campaign is not None and campaign not in campaigns:
            raise BadInput(f"There is no campaign {campaign!r}. {suggest(campaign, campaigns)}")
        return {"campaign": campaign, **measure(History.read(self._chain(), campaign) if self._exists else History())}

    def _request_named(self, request: str | Request) -> str:
        return self._store.resolve("requests", request) if isinstance(request, str) else request.id

    def decisions(self, request: str | Request) -> list[dict[str, Any]]:
        """What people have said to a request, oldest first."""
        made = self._chain().decisions(self._request_named(request))
        return [_said(record.data, "via", "verdict", "reason", "edit", "pick", "value") for record in made]

    def rate(self, request: str | Request, score: int, *, comment: str | None = None) -> dict[str, Any]:
        """Rate what an agent recommended in a request, from 1 to 5. A person's newest rating is the one that counts."""
        person = self._person("approve")
        if type(score) is not int or not 1 <= score <= 5:
            raise BadInput(f"A rating is a whole number from 1 to 5, not {score!r}.")
        if len(comment or "") > _LONGEST_COMMENT:
            raise BadInput(f"A comment can have {_LONGEST_COMMENT} characters. Shorten it.")
        asked = find_request(self._store, self._request_named(request))[0].data
        # Not `run`, which would make a waiting run wake up to hear of it.
        about = {"request": asked["id"], "campaign": asked["campaign"], "agent": asked["agent"]}
        record = self._store.tell({"kind": "rating", **about, "score": score, "comment": comment, **person.signature()})
        return _said(record.data, "request", "agent", "score", "comment")

    def ratings(self) -> list[dict[str, Any]]:
        """Oldest first."""
        made = self._chain().of_kind(RatingRecord) if self._exists else []
        return [_said(rating, "request", "agent", "score", "comment") for rating in made]
