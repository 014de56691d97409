"""Delivers notifications from a thread of its own, so that no run and no decision ever waits for one."""

from __future__ import annotations

import atexit
import concurrent.futures.thread  # noqa: F401  its exit hook must be older than ours, to run after it
import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable

from labwarden.errors import Error
from labwarden.ledger.kinds.lab import SubscriptionRecord
from labwarden.ledger.reading import count_events
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.trust import channels, outbox
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row

_GLANCE = 0.5  # seconds between looks while a run is live
_IDLE_GLANCE = 60  # and while only digests and retries wait
_GAP = 15  # seconds between messages about a live run's requests, so that a burst of them comes as one
_EXIT_PATIENCE = 12


def _attempt(chain: LabChain, post: outbox.Post, events: list[outbox.Event]) -> None:
    try:
        channels.send(chain.store, post.channel, outbox.compose(chain.store, post, events))
        chain.tell({"kind": "delivery", "channel": post.id, "error": None, "events": [event.id for event in events]})
    except channels.Undelivered as failure:
        logging.getLogger("labwarden").warning("A notification was not sent: %s. See `labwarden notify`.", failure)
        chain.tell({"kind": "delivery", "channel": post.id, "error": str(failure)})


def _next_try(post: outbox.Post, now: float, gap: float) -> float:
    only_requests = all(event.topic == "request" for event in post.ready(now))
    return max(post.due_at(now), post.retry_at, post.last_sent + gap if only_requests else 0)


def _round(chain: LabChain, gap: float = 0, retry_now: bool = False) -> float:
    """Try each channel that is due, once. Returns when there is next something to do."""
    now = time.time()
    posts = outbox.pending(chain.refresh(), now)
    due = [post for post in posts if (post.due_at(now) if retry_now else _next_try(post, now, gap)) <= now]
    for seen in sorted(due, key=lambda post: len(post.failures)):  # a dead receiver must not delay the others
        if (lock := chain.store.lock(f"notify-{seen.id}")) is None:
            continue
        try:
            for post in outbox.pending(chain.refresh(), now):  # another process may have been first
                if post.id == seen.id and len(post.failures) <= len(seen.failures) and (events := post.ready(now)):
                    _attempt(chain, post, events)
        finally:
            lock.release()
    posts = outbox.pending(chain.refresh(), now) if due else posts
    return min((_next_try(post, now, gap) for post in posts), default=math.inf)


def deliver(chain: LabChain, retry_now: bool = False) -> list[Row]:
    """Send what is due, here and now. Returns what still waits, by channel."""
    if not chain.refresh().of_kind(SubscriptionRecord):
        return []
    _round(chain, retry_now=retry_now)
    now = time.time()
    return [
        {
            "channel": post.channel["webhook"] or post.channel["apprise"],
            "waiting": len(post.events),
            "next": None if (moment := _next_try(post, now, 0)) == math.inf else timestamp(max(moment, now)),
            "error": post.failures[-1]["error"] if post.failures else None,
        }
        for post in outbox.pending(chain, now)
    ]


class _Courier(threading.Thread):
    """One for each store in a process. It ends when no run is live there and nothing waits."""

    def __init__(self, chain: LabChain) -> None:
        super().__init__(name="labwarden notifications", daemon=True)
        self.chain = chain
        self.runs: list[Callable[[], bool]] = []
        self.stirred = threading.Event()
        self.closing = False

    def run(self) -> None:
        seen, next_try = None, 0.0
        while True:
            with _turn:
                self.stirred.clear()
                closing, self.runs = self.closing, [is_live for is_live in self.runs if is_live()]
                gap = _GAP if self.runs and not closing else 0
            try:
                state = (gap, count_events(self.chain.store))
                if state != seen or time.time() >= next_try:
                    seen, next_try = state, _round(self.chain, gap)
            except Error:  # the store is away, and the ledger keeps what waits
                next_try = math.inf
            with _turn:
                is_done = next_try > time.time() if closing else not self.runs and next_try == math.inf
                if is_done and not self.stirred.is_set():
                    del _couriers[self.chain.store]
                    return
            self.stirred.wait(_GLANCE if self.runs else min(max(next_try - time.time(), 0.1), _IDLE_GLANCE))


_couriers: dict[Store, _Courier] = {}
_turn = threading.Lock()


def attend(chain: LabChain, is_live: Callable[[], bool] = lambda: False) -> None:
    """Deliver in the background while `is_live`, and after that until nothing waits."""
    with _turn:
        courier = _couriers.get(chain.store)
        if courier is None or not courier.is_alive():
            courier = _couriers[chain.store] = _Courier(chain)
            courier.start()
        courier.closing = False
        courier.runs.append(is_live)
        courier.stirred.set()


def finish(store: Store | None = None) -> None:
    """Before a store or the process closes, give what is due one try. The rest waits in the ledger."""
    with _turn:
        closing = [courier for its, courier in _couriers.items() if store in (None, its)]
        for courier in closing:
            courier.closing = True
            courier.stirred.set()
    with contextlib.suppress(KeyboardInterrupt):
        for courier in closing:
            courier.join(_EXIT_PATIENCE)


# Apprise sends through a thread pool, which has shut down by the time that `atexit` calls anything.
getattr(threading, "_register_atexit", atexit.register)(finish)
