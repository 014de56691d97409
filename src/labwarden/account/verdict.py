"""The sentence at the top of Morning. Whatever did not succeed is in it, and harm to the world comes first."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from labwarden.account.candidates import Candidate
from labwarden.account.outline import Node, Outline
from labwarden.account.wording import by_urgency, verb
from labwarden.ledger.outcomes import UNDER_WAY
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.wording import listed, plural


def mishaps(outline: Outline) -> list[Node]:
    """The run's own calls that set out to change the world, and failed or are in doubt."""
    return [
        node
        for node in outline.root.walk()
        if node.outcome in ("failed", "in-doubt")
        and node.entry.get("effect") in WORLD_CHANGING
        and not {"reused", "rehearsed"} & set(node.marks)
    ]


def _counted(counts: Mapping[str, int], noun: str, good: str) -> str:
    whole, others = sum(counts.values()), [pair for pair in by_urgency(counts) if pair[0] != good]
    if not others:
        return f"All {plural(whole, noun)} {verb(good, whole)}" if whole > 1 else f"The {noun} {verb(good, 1)}"
    parts = [f"{count:,} {verb(outcome, count)}" for outcome, count in others]
    return listed([f"{counts.get(good, 0):,} of {plural(whole, noun)} {verb(good, whole)}", *parts])


def _calls(outcomes: Mapping[str, int], noun: str) -> str:
    """Those under way are left to the requests and the runs' states."""
    named = [pair for pair in by_urgency(outcomes) if pair[0] not in ("ok", *UNDER_WAY)]
    return listed([f"{plural(count, noun)} {verb(outcome, count)}" for outcome, count in named])


def _sentences(harm: Sequence[Node], parts: Sequence[str], waiting: int) -> str:
    kinds = Counter((node.entry["effect"], node.outcome) for node in harm)
    first = listed([f"{plural(count, f'{effect} call')} {verb(how, count)}" for (effect, how), count in kinds.items()])
    if len(harm) == 1:
        first = f"The {harm[0].entry['effect']} call {harm[0].name} {verb(harm[0].outcome, 1)}"
    asks = f"{plural(waiting, 'request waits', 'requests wait')} for a person" if waiting else ""
    rest = "; ".join(filter(None, [*parts, asks]))
    return " ".join(f"{text[0].upper()}{text[1:]}." for text in (first, rest) if text)


def verdict_on_runs(
    states: Mapping[str, int], calls: Mapping[str, int], harm: Sequence[Node], waiting: int, campaigns: int = 1
) -> str:
    """From counts alone, so that no run has to be read."""
    runs = _counted(states, "run", "completed")
    if sum(states.values()) == 1:
        runs = f"The run {verb(next(iter(states)), 1)}"
    runs = f"Across {campaigns:,} campaigns, {runs.lower()}" if campaigns > 1 else runs
    return _sentences(harm, [runs, _calls(calls, "call")], waiting)


def verdict_on_candidates(
    candidates: Sequence[Candidate], outlines: Sequence[Outline], harm: Sequence[Node], waiting: int
) -> str:
    states = Counter("completed" if one.root.outcome == "ok" else one.root.outcome for one in outlines)
    calls = sum((outline.root.outcomes for outline in outlines), Counter[str]())
    if not candidates:
        return verdict_on_runs(states, calls, harm, waiting)
    first = candidates[0].node
    noun = "call" if first.kind == "tool" else "candidate" if first.parent else "run"
    for candidate in candidates:  # its outcome stands for the calls that ended the same way
        calls[candidate.outcome] -= candidate.node.outcomes[candidate.outcome]
    parts = [_counted(Counter(one.outcome for one in candidates), noun, "ok"), _calls(calls, "other call")]
    if noun != "run" and not (waiting and states.keys() == {"waiting"}):
        state = next(iter(states))
        parts.append(_counted(states, "run", "completed").lower() if outlines[1:] else f"the run {verb(state, 1)}")
    return _sentences(harm, parts, waiting)
