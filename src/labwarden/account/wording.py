"""How counts and values read, the same on a page, in a terminal and in an export."""

from __future__ import annotations

from collections.abc import Mapping

from labwarden.ledger.outcomes import OUTCOMES
from labwarden.values.wording import exact, shortened

_ONE_AND_MANY = {
    "ok": ("succeeded", "succeeded"),
    "rehearsed": ("was only rehearsed", "were only rehearsed"),
    "waiting": ("waits", "wait"),
    "ready": ("is ready to go on", "are ready to go on"),
    **{word: (word, word) for word in ("completed", "failed", "expired", "diverged")},
    **{word: (f"is {word.replace('-', ' ')}", f"are {word.replace('-', ' ')}") for word in (
        "in-doubt", "running", "queued", "paused"
    )},
}  # fmt: skip


def verb(outcome: str, count: int) -> str:
    """What follows "1 call" or "3 runs"."""
    return _ONE_AND_MANY.get(outcome, (f"was {outcome}", f"were {outcome}"))[count != 1]


def by_urgency(counts: Mapping[str, int]) -> list[tuple[str, int]]:
    place = {outcome: number for number, outcome in enumerate(OUTCOMES)}
    return sorted((pair for pair in counts.items() if pair[1]), key=lambda pair: place.get(pair[0], len(place) / 2))


def tally(counts: Mapping[str, int]) -> str:
    """All but the successes, as in "2 failed, 5 denied"."""
    return ", ".join(f"{count:,} {name.replace('-', ' ')}" for name, count in by_urgency(counts) if name != "ok")


def glance(value: object, widest: int = 90, top: bool = True) -> str:
    """One rounded line. A value that was left in the store is named and not fetched."""
    if isinstance(value, dict) and value.keys() in ({"digest"}, {"head", "tail"}):
        return "…"
    if isinstance(value, dict):
        parts = [f"{key}={glance(item, widest, False)}" for key, item in list(value.items())[:8]]
        text = "  ".join(parts) if top else "{" + ", ".join(parts) + "}"
    elif isinstance(value, list):
        text = "[" + ", ".join(glance(item, widest, False) for item in value[:8]) + (", …]" if value[8:] else "]")
    elif isinstance(value, str):
        text = " ".join(value[: 2 * widest].split())
    else:
        text = f"{value:.4g}" if isinstance(value, float) else exact(value)
    return shortened(text, widest)


def said(value: object) -> str:
    """Text as it is, a model's reply with its tool calls and files named, and anything else as JSON."""
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return exact(value) if value[1:] else value[0]
    if not (isinstance(value, dict) and value.keys() - {"text"} and value.keys() <= {"text", "tool_calls", "files"}):
        return value if isinstance(value, str) else exact(value)
    try:
        calls = [f"→ {call['name']} {exact(call.get('args', {}))}" for call in value.get("tool_calls", ())]
        files = [f"[{file['media_type']}]" for file in value.get("files", ())]
    except (TypeError, KeyError):
        return exact(value)
    return "\n".join(filter(None, [value.get("text") and said(value["text"]), *files, *calls]))
