"""A run as one HTML page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from pathlib import Path

import jinja2

from labwarden.account.calls import MARKS
from labwarden.account.wording import by_urgency, tally
from labwarden.ledger.records import timestamp
from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.units import show

_MOST_CALLS = 2000


def _brief(value: object, widest: int = 400) -> str:
    text = value if isinstance(value, str) else as_json(value)
    return text if len(text) <= widest else f"{text[:widest]}… ({len(text):,} characters in all)"


def _amounts(cost: dict[str, float]) -> str:
    return ", ".join(show(float(f"{amount:.6g}"), unit) for unit, amount in cost.items())


def write_report(account: Account) -> bytes:
    calls, tools = account.effects, dict[str, Counter[str]]()
    for call in account.calls:
        tools.setdefault(call["tool"], Counter()).update({"calls", call["outcome"], *call["marks"]})
    outcomes = Counter(call["outcome"] for call in account.calls)
    marks = [mark for mark in MARKS if any(mark in counts for counts in tools.values())]
    # If not all fit, those that went wrong or changed the world are kept.
    ranked = sorted(calls, key=lambda call: call["outcome"] == "ok" and call["effect"] not in WORLD_CHANGING)
    shown = {call["path"] for call in ranked[:_MOST_CALLS]}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters |= {"brief": _brief, "amounts": _amounts, "time": timestamp}
    page = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8")).render(
        account=account,
        run=account.run,
        tools=tools,
        tally=tally(outcomes),
        columns=dict.fromkeys(["calls", *dict(by_urgency(outcomes)), *marks]),
        calls=[call for call in calls if call["path"] in shown],
        notices=account.redact([notice["text"] for notice in account.journal.notices]),
        head=account.journal.head,
    )
    return as_bytes(page)
