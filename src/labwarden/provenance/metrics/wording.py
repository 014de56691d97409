"""The metrics in words, the same in the terminal and in the console."""

from __future__ import annotations

from typing import NamedTuple

from labwarden.values.canonical import Row
from labwarden.values.wording import plural as plural

NONE_YET = "–"
_SPANS = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"))


class Finding(NamedTuple):
    name: str
    value: str
    basis: str


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NONE_YET
    size, name = next((span for span in _SPANS if seconds >= span[0]), (0.001, "ms"))
    amount = seconds / size
    return f"{amount:.0f} {name}" if amount >= 10 or name == "ms" else f"{amount:.2g} {name}"


def _share(name: str, share: Row, what: str, empty: str) -> Finding:
    if not share["of"]:
        return Finding(name, NONE_YET, empty)
    interval = f"95% interval {share['low']:.0%} to {share['high']:.0%}"
    return Finding(name, f"{share['rate']:.0%}", f"{share['count']:,} of {share['of']:,} {what}; {interval}")


def _cost(measured: Row) -> Finding:
    each, completed = measured["cost_per_success"], measured["task_success"]["count"]
    if not each:
        return Finding("Cost per success", NONE_YET, "nothing has been spent" if completed else "no run has completed")
    value = ", ".join(f"{amount:.4g} {unit}" for unit, amount in each.items())
    return Finding(
        "Cost per success", value, f"all spend, failures included, over {plural(completed, 'completed run')}"
    )


def _attention(waiting: Row, interruptions: Row) -> list[Finding]:
    typical = f"median {duration(waiting['median_s'])}, longest {duration(waiting['longest_s'])}; "
    waited = f"{typical if waiting['count'] else ''}{waiting['open']:,} open now"
    asked = f"for {plural(interruptions['requests'], 'request')}; those that come together count once"
    granted = f"; grants took {interruptions['by_grant']:,} more" if interruptions["by_grant"] else ""
    if not interruptions["requests"]:
        waited = asked = "nobody has been asked"
    return [
        Finding("Waiting on people", duration(waiting["total_s"] or None), waited),
        Finding("Interruptions", f"{interruptions['count']:,}", asked + granted),
    ]


def _rubber_stamping(people: list[Row]) -> Finding:
    signs = [f"{habits['person']}: {sign}" for habits in people for sign in habits["signs"]]
    if not people:
        return Finding("Rubber-stamping", NONE_YET, "nobody has decided a request")
    calm = f"in {plural(sum(habits['decisions'] for habits in people), 'decision')}"
    return Finding("Rubber-stamping", plural(len(signs), "sign") if signs else "no signs", "; ".join(signs) or calm)


def findings(measured: Row) -> list[Finding]:
    recovery, calibration, ratings = measured["recovery"], measured["calibration"], measured["ratings"]
    recovered = f"median of {plural(recovery['count'], 'recovery', 'recoveries')}; " if recovery["count"] else ""
    return [
        _share("Task success", measured["task_success"], "ended runs completed", "no run has ended"),
        _share("Failed calls", measured["call_failures"], "tool calls, forks apart", "no tool has been called"),
        _cost(measured),
        *_attention(measured["waiting"], measured["interruptions"]),
        _share("Edit rate", measured["edits"], "requests were edited", "nobody has decided a request"),
        _share("Denial rate", measured["denials"], "requests were denied", "nobody has decided a request"),
        _rubber_stamping(measured["rubber_stamping"]),
        Finding(
            "Time to recover", duration(recovery["median_s"]), f"{recovered}{recovery['unrecovered']} not recovered"
        ),
        Finding(
            "Calibration",
            f"{calibration['brier']:.2f}",
            f"Brier score of {plural(calibration['count'], 'stated confidence')}; 0 is perfect, 0.25 a coin toss",
        )
        if calibration["count"]
        else Finding("Calibration", NONE_YET, "no stated confidence has met its outcome"),
        Finding("Ratings", f"{ratings['mean']:.1f} of 5", f"from {plural(ratings['count'], 'rating')}")
        if ratings["count"]
        else Finding("Ratings", NONE_YET, "nobody has rated a recommendation"),
    ]
