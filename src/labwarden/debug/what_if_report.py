"""What a counterfactual shows: which decisions hold, which change, and where the record runs out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from itertools import pairwise

from labwarden.debug.diff import Step, compare
from labwarden.debug.what_if import Supposing
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import error_of
from labwarden.provenance.graph.builder import causal_graph, reason_for
from labwarden.runtime.replay.divergence import show_call
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.canonical import Json, Row
from labwarden.values.encoding import encode

_HALVINGS = 10
_MOST_FLIPS_REFINED = 8


@dataclass
class Decision:
    """`verdict` is one of:

    holds        it is made as before, with the same outcome
    unsupported  it is made as before, but rests on data that is supposed invalid
    changes      it is made differently, refused, fails, or is not made
    unknown      it comes after the point where the record runs out
    """

    path: str
    verdict: str
    was: str | None
    now: str | None = None
    #: The agent's recorded reason for it.
    reason: str | None = None
    #: It is, or was, a world-changing call.
    acts: bool = False


@dataclass
class WhatIf:
    run: str
    supposing: str
    decisions: list[Decision]
    #: The calls that the agent would now make and the record cannot answer.
    runs_out: list[Row]
    #: completed or failed, or unknown if the record runs out first.
    status: str
    result: Json
    error: str | None
    result_changes: list[Row]
    #: In a line: the world-changing calls that would be made, or the result if the run has none.
    outcome: str
    #: What a model said when it was asked again, and the run in which it did.
    model_says: str | None = None
    model_run: str | None = None

    @property
    def counts(self) -> dict[str, int]:
        return dict(Counter(decision.verdict for decision in self.decisions))

    def to_json(self) -> Row:
        return {"counts": self.counts, **asdict(self)}

    def _question(self) -> str:
        """For a model: the supposition, with the reasons that the run recorded."""
        ordered = sorted(self.decisions, key=lambda d: (not d.acts, d.verdict == "holds", d.reason is None))[:40]
        lines = [f"- {d.was or d.now}. Reason: {d.reason or 'none recorded'}. Under the supposition: "
                 f"{d.now or d.verdict}" for d in ordered]  # fmt: skip
        return "\n".join([
            f"A scientific workflow made the decisions below. Now suppose: {self.supposing}.",
            *lines,
            "Going by the recorded reasons, which decisions would you keep, and what would you do instead of the rest?",
        ])  # fmt: skip


def _resting_on(journal: Journal, tainted: Collection[str]) -> set[str]:
    effects = defaultdict(list)
    for edge in causal_graph(journal).edges if tainted else ():
        if edge.relation != "woke":  # coming later is not depending
            effects[edge.source].append(edge.target)
    found, waiting = set(tainted), list(tainted)
    while waiting:
        fresh = set(effects[waiting.pop()]) - found
        found |= fresh
        waiting += fresh
    return found


def _call_text(journal: Journal, path: str) -> str:
    entry = journal.recorded(path)
    assert entry is not None
    return (
        str(entry["name"]) if entry["type"] == "model" else show_call(entry["name"], journal.unpack(entry["args"]), 160)
    )


def _now_text(journal: Journal, step: Step) -> str:
    assert step.b is not None
    if step.b["status"] != "ok":
        return f"{step.b['status']}: {step.b['error']}"
    return f"gives {step.b['result']!r:.160}" if step.change == "result" else _call_text(journal, step.b["path"])


def _decision(played: Supposing, step: Step, unsupported: Collection[str]) -> Decision:
    journal, parent = played.journal, played.journal.parent
    assert parent is not None
    entry = parent.recorded(step.a["path"]) if step.a else journal.recorded(step.path)
    assert entry is not None
    reason = reason_for(parent, entry) if step.a else None
    was, acts = step.a and _call_text(parent, step.a["path"]), entry.get("effect") in WORLD_CHANGING
    decision = Decision(step.path, "changes", was or None, None, reason["summary"] if reason else None, acts)
    if step.change in ("same", "moved"):
        decision.verdict = "unsupported" if entry["path"] in unsupported else "holds"
    elif step.b is not None:
        decision.now = _now_text(journal, step)
    elif new := played.new_calls.get(step.path):
        decision.now = new.tool if new.args is None else show_call(new.tool, encode(new.args), 160)
        if decision.now == was and new.why != "its inputs changed":
            is_reading = entry.get("effect") == "read" or new.kind == "model"
            decision.verdict, decision.now = "unknown" if is_reading else "holds", None
    elif journal.ended or journal.has_returned(step.path.rpartition("/")[0]):
        decision.now = "not made"
    else:
        decision.verdict = "unknown"
    return decision


def _outcome(played: Supposing) -> str:
    journal, parent = played.journal, played.journal.parent
    assert parent is not None
    acting = {call["name"] for call in parent.calls() if call.get("effect") in WORLD_CHANGING}
    made = [_call_text(journal, p) for p, e in journal.results.items() if e["name"] in acting and e["status"] == "ok"]
    made += [show_call(new.tool, encode(new.args), 160) for new in played.new_calls.values() if new.tool in acting]
    if made:
        return "; ".join(sorted(made))
    if not journal.ended:
        return "unknown: the record runs out"
    if journal.status["status"] != "completed":
        return f"the run fails with {error_of(journal.status)['kind']}"
    return "no world-changing call" if acting else f"returns {journal.plain(journal.status['result'])!r}"


def conclude(played: Supposing, supposing: str) -> WhatIf:
    journal, parent = played.journal, played.journal.parent
    assert parent is not None
    diff, unsupported = compare(parent, journal), _resting_on(parent, played.supposed.tainted)
    error = journal.status.get("error")
    return WhatIf(
        run=parent.run,
        supposing=supposing,
        decisions=[_decision(played, step, unsupported) for step in diff.steps if step.kind != "knob"],
        runs_out=[
            {name: vars(new)[name] for name in ("path", "tool", "args", "why")} for new in played.new_calls.values()
        ],
        status=journal.status["status"] if journal.ended else "unknown",
        result=diff.b["result"],
        error=error and f"{error['kind']}: {error['message']}",
        result_changes=diff.changes("result") if journal.status["status"] == "completed" else [],
        outcome=_outcome(played),
    )


@dataclass
class Sweep:
    name: str
    #: For each value: the outcome, and how many decisions have each verdict.
    points: list[Row]
    #: The outcome is `before` at `low` and `after` at `high`.
    flips: list[Row] = field(default_factory=list)

    def to_json(self) -> Row:
        return asdict(self)


def sweep(name: str, values: Sequence[Json], answer: Callable[[Json], WhatIf]) -> Sweep:
    """Between two numbers with different outcomes, each flip is narrowed down by halving."""
    answers = [(value, answer(value)) for value in values]
    found = Sweep(name, [{"value": value, "outcome": one.outcome, "counts": one.counts} for value, one in answers])
    for (low, before), (end, last) in pairwise((value, one.outcome) for value, one in answers):
        while before != last:
            high, after = end, last
            can_halve = {type(low), type(high)} <= {int, float} and len(found.flips) < _MOST_FLIPS_REFINED
            for _ in range(_HALVINGS if can_halve else 0):
                middle = (low + high) // 2 if type(low) is type(high) is int else (low + high) / 2
                if middle in (low, high):
                    break
                if (outcome := answer(middle).outcome) == before:
                    low = middle
                else:
                    high, after = middle, outcome
            found.flips.append({"low": low, "high": high, "before": before, "after": after})
            low, before = high, after
    return found
