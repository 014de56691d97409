"""A facility's time windows."""

from __future__ import annotations

import datetime
import math
import re
import zoneinfo
from collections.abc import Iterator, Sequence

_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKLY = re.compile(r"(?:([a-z][a-z, -]*?) +)?(\d\d?):(\d\d) *- *(\d\d?):(\d\d)")


def zone_named(name: str) -> datetime.tzinfo:
    try:
        return datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"{name!r} is not a time zone, such as Europe/Berlin") from None


def _weekdays(text: str) -> set[int]:
    days: set[int] = set()
    for part in text.split(","):
        ends = [_DAYS.index(end.strip()[:3]) for end in part.split("-", 1)]
        days.update((ends[0] + step) % 7 for step in range((ends[-1] - ends[0]) % 7 + 1))
    return days


class Window:
    """`Mon-Fri 08:00-18:00`, `22:00-06:00`, or once: `2026-10-20T06:00/2026-10-21T06:00`."""

    def __init__(self, text: str) -> None:
        self._once: list[datetime.datetime] = []
        try:
            if match := _WEEKLY.fullmatch(text.strip().lower().replace("–", "-")):
                self._days = _weekdays(match[1] or "mon-sun")
                self._opens, self._closes = (self._clock(match[i], match[i + 1]) for i in (2, 4))
                if self._closes <= self._opens:
                    self._closes += datetime.timedelta(days=1)
                return
            opens, closes = (datetime.datetime.fromisoformat(end.strip()) for end in text.split("/"))
            if opens < closes:
                self._once = [opens, closes]
                return
        except (ValueError, TypeError):
            pass
        raise ValueError(
            f"{text!r} is not a time window, such as 'Mon-Fri 08:00-18:00' or '2026-10-20T06:00/2026-10-21T06:00'"
        )

    @staticmethod
    def _clock(hours: str, minutes: str) -> datetime.timedelta:
        if int(minutes) > 59 or (int(hours), int(minutes)) > (24, 0):
            raise ValueError
        return datetime.timedelta(hours=int(hours), minutes=int(minutes))

    def spans(self, now: float, zone: datetime.tzinfo) -> Iterator[tuple[float, float]]:
        if self._once:
            opens, closes = (end.replace(tzinfo=end.tzinfo or zone).timestamp() for end in self._once)
            yield opens, closes
            return
        today = datetime.datetime.fromtimestamp(now, zone).replace(hour=0, minute=0, second=0, microsecond=0)
        for day in (today + datetime.timedelta(days=offset) for offset in range(-1, 8)):
            if day.weekday() in self._days:
                yield (day + self._opens).timestamp(), (day + self._closes).timestamp()


def next_closing(windows: Sequence[str], now: float, zone: str) -> float:
    """`now` if no window is open, else when they have all closed, which may be never."""
    parsed, moment = [Window(text) for text in windows], now
    for _ in range(8 * len(parsed) + 1):
        spans = [span for window in parsed for span in window.spans(moment, zone_named(zone))]
        if not (ends := [closes for opens, closes in spans if opens <= moment < closes]):
            return moment
        moment = max(ends)
    return math.inf


def next_opening(windows: Sequence[str], now: float, zone: str) -> float | None:
    """`now` if a window is open, else when the next one opens, or None if none ever will."""
    spans = [span for text in windows for span in Window(text).spans(now, zone_named(zone))]
    return min((max(opens, now) for opens, closes in spans if closes > now), default=None)
