"""The measures. docs/console.md defines each measure."""

from __future__ import annotations

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby, pairwise

from labwarden.ledger.kinds.lab import DecisionRecord, RatingRecord
from labwarden.ledger.outcomes import UNSUCCESSFUL
from labwarden.provenance.metrics.history import Asked, History, Task
from labwarden.trust.budget import added_up
from labwarden.values.canonical import Row

#: Requests that come within this many seconds of the last one are one interruption.
BURST = 60
#: An approval this soon after the request, or after the person's last decision, left little time to read.
HASTY = 5
#: Decisions this close together were one batch.
_BATCH = 0.2
LONG_STREAK = 20
_FEWEST_FOR_A_SIGN = 5
_BINS = 5
_JUDGED = ("approval", "proposal", "plan")


def share(count: int, of: int) -> Row:
    """With Wilson's 95% interval. With nothing to count there is no rate, which is not a rate of zero."""
    if not of:
        return {"count": count, "of": of, "rate": None, "low": None, "high": None}
    z = statistics.NormalDist().inv_cdf(0.975)
    middle = (count + z * z / 2) / (of + z * z)
    reach = z * math.sqrt(count * (of - count) / of + z * z / 4) / (of + z * z)
    return {"count": count, "of": of, "rate": count / of, "low": max(middle - reach, 0), "high": min(middle + reach, 1)}


def _spread(seconds: Sequence[float]) -> Row:
    median = statistics.median(seconds) if seconds else None
    return {"count": len(seconds), "median_s": median, "longest_s": max(seconds, default=None)}


def _covered(spans: Iterable[tuple[float, float]]) -> float:
    """The time in at least one span, so that 200 requests that wait one night count as one night."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _success(tasks: Sequence[Task]) -> Row:
    real = [task for task in tasks if task.is_task]
    statuses, spent = Counter(task.status for task in real), added_up(task.cost for task in tasks)
    completed, calls = statuses["completed"], sum(task.calls for task in real if task.parent is None)
    failed_calls = sum(task.failed_calls for task in real if task.parent is None)
    return {
        "runs": dict(statuses),
        "task_success": share(completed, completed + sum(statuses[one] for one in (*UNSUCCESSFUL, "cancelled"))),
        "call_failures": share(failed_calls, calls),
        "cost": spent,
        "cost_per_success": {unit: amount / completed for unit, amount in spent.items()} if completed else None,
    }


def _attention(asked: Sequence[Asked], now: float) -> Row:
    personal = [one for one in asked if not one.by_grant]
    waits = [max(one.closed - one.request["at"], 0) for one in personal if one.closed and one.decisions]
    opened = sorted(one.request["at"] for one in personal)
    return {
        "waiting": {
            **_spread(waits),
            "total_s": _covered((one.request["at"], one.closed or now) for one in personal),
            "open": sum(one.closed is None for one in personal),
        },
        "interruptions": {
            "count": sum(later - earlier > BURST for earlier, later in pairwise([-math.inf, *opened])),
            "requests": len(personal),
            "by_grant": len(asked) - len(personal),
            "kinds": dict(Counter(one.request["type"] for one in personal)),
        },
    }


def _is_plain(decision: DecisionRecord) -> bool:
    return decision["verdict"] == "approve" and not decision.get("edit")


def _habits(name: str, made: list[tuple[DecisionRecord, Asked]]) -> Row:
    """Of one person. A batch is one act, and is as hasty as its first decision."""
    acts: list[tuple[DecisionRecord, float]] = []
    previous = -math.inf
    for decision, asked in sorted(made, key=lambda pair: pair[0]["at"]):
        if decision["at"] - previous > _BATCH or _is_plain(decision) != _is_plain(acts[-1][0]):
            acts.append((decision, decision["at"] - max(asked.request["at"], previous)))
        previous = decision["at"]
    approvals = [taken for decision, taken in acts if _is_plain(decision)]
    hasty = share(sum(taken < HASTY for taken in approvals), len(approvals))
    streaks = [len(list(run)) for plain, run in groupby(_is_plain(decision) for decision, _ in acts) if plain]
    ran = [asked.outcome for decision, asked in made if _is_plain(decision) and asked.outcome]
    failed, streak = share(ran.count("failed"), len(ran)), max(streaks, default=0)
    signs = []
    if hasty["of"] >= _FEWEST_FOR_A_SIGN and hasty["rate"] > 0.5:
        signs.append(f"{hasty['count']} of {hasty['of']} approvals came within {HASTY} s")
    if streak >= LONG_STREAK:
        signs.append(f"{streak} approvals in a row had no edit or denial")
    if failed["of"] >= _FEWEST_FOR_A_SIGN and failed["rate"] > 0.25:
        signs.append(f"{failed['count']} of {failed['of']} calls approved as they stood then failed")
    counts = {"decisions": len(made), "acts": len(acts), "longest_streak": streak}
    return {"person": name, **counts, "hasty": hasty, "approved_then_failed": failed, "signs": signs}


def _judgement(asked: Sequence[Asked]) -> Row:
    judged = [one for one in asked if one.request["type"] in _JUDGED and one.decisions]
    by_person: defaultdict[str, list[tuple[DecisionRecord, Asked]]] = defaultdict(list)
    for one in judged:
        for decision in one.decisions:
            by_person[decision["by"]].append((decision, one))
    return {
        "edits": share(sum(any(made.get("edit") for made in one.decisions) for one in judged), len(judged)),
        "denials": share(sum(one.decisions[-1]["verdict"] == "deny" for one in judged), len(judged)),
        "rubber_stamping": [_habits(name, made) for name, made in sorted(by_person.items())],
    }


def _recovery(history: History) -> Row:
    """From the end of a run with failures to the end of the first fork that did better; or a doubt's time open."""
    tasks = {task.run: task for task in history.tasks}
    troubled = {
        task.run: task
        for task in tasks.values()
        if task.is_task and not task.parent and (task.status == "failed" or task.failed_calls)
    }
    recovered: dict[str, float] = {}
    for fork in sorted(tasks.values(), key=lambda task: task.ended):
        root = fork
        while root.parent in tasks:
            root = tasks[root.parent]
        better = root.status == "failed" or fork.failed_calls < root.failed_calls
        if fork.is_task and fork.status == "completed" and root.run in troubled and better:
            recovered.setdefault(root.run, max(fork.ended - root.ended, 0))
    doubts = [one for one in history.asked if one.request["type"] == "in-doubt"]
    settled = [max(one.closed - one.request["at"], 0) for one in doubts if one.closed]
    unrecovered = len(troubled) - len(recovered) + len(doubts) - len(settled)
    return {**_spread([*recovered.values(), *settled]), "unrecovered": unrecovered}


def _calibration(forecasts: Sequence[tuple[float, bool]]) -> Row:
    bins: defaultdict[int, list[tuple[float, bool]]] = defaultdict(list)
    for forecast in forecasts:
        bins[min(int(forecast[0] * _BINS), _BINS - 1)].append(forecast)
    return {
        "count": len(forecasts),
        "brier": statistics.fmean((said - happened) ** 2 for said, happened in forecasts) if forecasts else None,
        "bins": [
            {"confidence": statistics.fmean(said for said, _ in held), **share(sum(ok for _, ok in held), len(held))}
            for _, held in sorted(bins.items())
        ],
    }


def _ratings(ratings: Sequence[RatingRecord]) -> Row:
    scores = [rating["score"] for rating in ratings]
    by_agent: defaultdict[str, list[int]] = defaultdict(list)
    for rating in ratings:
        by_agent[rating["agent"]].append(rating["score"])
    return {
        "count": len(scores),
        "mean": statistics.fmean(scores) if scores else None,
        "scores": {str(score): scores.count(score) for score in range(1, 6)},
        "agents": {name: {"count": len(given), "mean": statistics.fmean(given)} for name, given in by_agent.items()},
    }


def measure(history: History) -> Row:
    return {
        **_success(history.tasks),
        **_attention(history.asked, history.now),
        **_judgement(history.asked),
        "recovery": _recovery(history),
        "calibration": _calibration(history.forecasts),
        "ratings": _ratings(history.ratings),
    }
