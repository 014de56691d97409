"""What people should still be told, and when. It is worked out from the ledger, so any process can send it.

A run subscribes its contract's channels in the lab chain, and each attempt at delivery is recorded there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import TypeGuard

from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.lab import DeliveryRecord, SubscriptionRecord
from labwarden.ledger.kinds.run import NoticeRecord, RequestRecord, RunRecord, StatusRecord
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.reading import events_to_tell, find_request
from labwarden.ledger.records import LAB, timestamp
from labwarden.ledger.store import Store
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.requests import view
from labwarden.trust.schedule import next_closing
from labwarden.values.canonical import Row, digest
from labwarden.values.wording import exact, plural

_ALARMING_REQUESTS = ("pause", "in-doubt")
_LONGEST_BACKOFF = 3600
_MOST_LINES = 20
_MOST_EVENTS = 500

_Told = RequestRecord | StatusRecord | NoticeRecord


@dataclass
class Event:
    #: The name of its record.
    id: str
    topic: str
    data: _Told


@dataclass
class Post:
    """What waits for one channel."""

    id: str
    channel: Row
    events: list[Event] = field(default_factory=list)
    #: Attempts that have failed since the last that succeeded.
    failures: list[DeliveryRecord] = field(default_factory=list)
    last_sent: float = 0.0

    def _due_at(self, event: Event, now: float) -> float:
        channel = self.channel
        moment: float = event.data["at"] + (0 if event.topic in channel["at_once"] else channel["digest_every"])
        if event.topic in channel["wake_for"]:
            return moment
        return next_closing(channel["quiet_hours"], max(moment, now), channel["timezone"])

    def due_at(self, now: float) -> float:
        return min((self._due_at(event, now) for event in self.events), default=math.inf)

    @property
    def retry_at(self) -> float:
        if not self.failures:
            return 0.0
        return self.failures[-1]["at"] + min(2.0 ** min(len(self.failures) - 1, 20), _LONGEST_BACKOFF)

    def ready(self, now: float) -> list[Event]:
        """When the oldest event of a digest falls due, the later ones go with it."""
        due = {event.topic for event in self.events if self._due_at(event, now) <= now}
        at_once, quiet = (
            self.channel["at_once"],
            next_closing(self.channel["quiet_hours"], now, self.channel["timezone"]),
        )
        if not due.issubset(at_once) and quiet <= now:
            return self.events[:_MOST_EVENTS]
        return [event for event in self.events if event.topic in due][:_MOST_EVENTS]


def subscribe(chain: LabChain, run: str, channels: list[Row], tells_end: bool) -> None:
    """The end of a run that only reviews a request or tests a suspect is no news."""
    earlier = [record for record in chain.of_kind(SubscriptionRecord) if record["subscriber"] == run]
    if channels != (earlier[-1]["channels"] if earlier else []):
        chain.tell({"kind": "subscription", "subscriber": run, "channels": channels, "tells_end": tells_end})


def _topic(data: _Told) -> str:
    if data["kind"] == "request":
        return "alarm" if data["type"] in _ALARMING_REQUESTS else "request"
    if data["kind"] == "status":
        return "completion"
    return "alarm" if data["topic"] == "alarm" else "change"


def _is_current(data: RunRecord, now: float) -> TypeGuard[_Told]:
    if data["kind"] == "request":
        return now < (data.get("expires") or math.inf)
    return data["kind"] in ("status", "notice")


def pending(chain: LabChain, now: float) -> list[Post]:
    """A run's events go to its channels. The lab's go to those of each run that had not ended by then."""
    subscriptions = chain.of_kind(SubscriptionRecord)
    if not subscriptions:
        return []
    posts: dict[str, Post] = {}
    by_run: dict[str, list[Post]] = {}
    since: dict[tuple[str, str], float] = {}
    for subscription in subscriptions:
        run, keyed = subscription["subscriber"], {digest(one)[7:19]: one for one in subscription["channels"]}
        by_run[run] = [posts.setdefault(key, Post(key, channel)) for key, channel in keyed.items()]
        for key in keyed:
            since.setdefault((run, key), subscription["at"])
    sent = _follow_deliveries(chain, posts)
    rows = events_to_tell(chain.store, subscriptions[0]["at"])
    ends = {run: at for run, _, kind, at, status in rows if kind == "status" and status in ENDED}
    errands = {subscription["subscriber"] for subscription in subscriptions if not subscription["tells_end"]}
    for run, seq, kind, at, _ in rows:
        if kind == "status" and run in errands:
            continue
        name = f"{run}:{seq}"
        runs = [other for other in by_run if at <= ends.get(other, math.inf)] if run == LAB else [run]
        waiting = {
            post.id: post
            for other in runs
            for post in by_run.get(other, ())
            # A channel that joins later hears of requests still open, and of nothing else before it.
            if name not in sent[post.id] and (kind == "request" or at >= since[other, post.id])
        }
        record = chain.store.record(run, seq) if waiting else None
        if record is not None and _is_current(data := record.data, now):
            for post in waiting.values():
                post.events.append(Event(name, _topic(data), data))
    return [post for post in posts.values() if post.events]


def _follow_deliveries(chain: LabChain, posts: dict[str, Post]) -> defaultdict[str, set[str]]:
    sent = defaultdict[str, set[str]](set)
    for data in chain.of_kind(DeliveryRecord):
        if (post := posts.get(data["channel"])) is None:
            continue
        if data["error"] is None:
            sent[post.id].update(data["events"])
            post.failures, post.last_sent = [], data["at"]
        else:
            post.failures.append(data)
    return sent


def _describe(store: Store, event: Event, console: str | None) -> Row:
    data, run = event.data, None if event.data["chain"] == LAB else event.data["chain"]
    about: Row = {"id": event.id, "topic": event.topic, "run": run, "timestamp": timestamp(data["at"])}
    page = run and f"runs/{run}"
    if data["kind"] == "request":
        request = view(store, *find_request(store, data["id"]), ())
        args = ", ".join(f"{name}={exact(value)}" for name, value in request.args.items())
        subject = request.fields.get("question") or f"{request.tool or 'options'}({args:.160})"
        text = f"{request.kind} {request.id} in run {run}: {subject}" + "".join(f"; {why}" for why in request.why)
        about |= {"request": request.id, "kind": request.kind, "tool": request.tool, "group": request.group}
        page = f"inbox/{request.id}"
    elif data["kind"] == "status":
        text = f"Run {run} {outcome_of(data)}" + (f": {error['message']}" if (error := data.get("error")) else ".")
        about["status"] = data["status"]
    else:
        text = f"Run {run}: {data['text']}" if run else data["text"]
    link = console and f"{console.rstrip('/')}/{page or ''}"
    return {**about, "text": " ".join(text.split())[:500], "link": link}


def compose(store: Store, post: Post, events: list[Event]) -> Row:
    """One message. Requests that are alike take one line, however many there are."""
    described = [_describe(store, event, post.channel["console"]) for event in events]
    groups: dict[str, list[Row]] = {}
    for one in described:
        groups.setdefault(one.get("group") or one["id"], []).append(one)
    lines = [
        " ".join(filter(None, [first["text"], f"(and {len(rest)} more like it)" if rest else None, first["link"]]))
        for first, *rest in groups.values()
    ]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES} more"]
    if any("request" in one for one in described):
        lines.append("To decide: labwarden inbox")
    topics = [event.topic for event in events]
    counts = (plural(topics.count(topic), topic) for topic in dict.fromkeys(topics))
    return {
        "id": "msg_" + digest([post.id, [event.id for event in events]])[7:31],
        "title": f"labwarden: {', '.join(counts)}",
        "text": "\n".join(lines),
        "topics": list(dict.fromkeys(topics)),
        "events": described,
    }
