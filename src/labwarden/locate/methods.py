"""The entry point: traces in, suspects and ranked steps out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from labwarden.errors import BadInput
from labwarden.locate.causes import MOST_LISTED, Search
from labwarden.locate.explain import failing_steps, suspect_of
from labwarden.locate.families import Family
from labwarden.locate.ranker import Ranker, shipped_ranker
from labwarden.locate.results import Localization, Place, RankedRun, Suspect
from labwarden.locate.significance import LEVEL, Comparison, strata_of
from labwarden.locate.spectrum import Spectrum, Timeline
from labwarden.locate.steps import Mark, fill, rank_steps
from labwarden.locate.windows import Window
from labwarden.traces import Trace
from labwarden.traces.model import RETURN, count_messages
from labwarden.traces.sources import collector_paused


def locate(
    traces: Iterable[Trace],
    *,
    window: str | None = None,
    formula: str | None = None,
    count: str | None = None,
) -> Localization:
    """Says what sets the failed runs apart, and where each went wrong.

    Any of `window`, `formula` and `count` selects a plain spectrum in place of the search for conditions.
    """
    traces = list(traces)
    if not traces:
        raise BadInput("There are no runs to look at. Name at least one trace.")
    given, traces = len(traces), [trace for trace in traces if trace.outcome or not trace.stopped]
    outcomes = Counter(trace.outcome for trace in traces)
    found = Localization("", "", outcomes["fail"], outcomes["pass"], [], [], [])
    if given > len(traces):
        stopped = "were denied, expired, or out of budget or time, so they neither passed nor failed"
        found.notes.append(f"{given - len(traces)} of {given} {stopped}, and are left out.")
    if not traces:
        found.verdict = "Nothing failed, so there is no cause to look for."
        return found
    if outcomes[None]:
        found.notes.append(
            f"{outcomes[None]} of {len(traces)} runs state no outcome. Their steps are ranked as if they had "
            "failed, but they are not compared. Give their outcomes (--outcomes FILE or --fail-when RULE)."
        )
    with collector_paused():
        if window or formula or count:
            _by_spectrum(found, traces, Window.parse(window or "none"), formula or "kulczynski2", count or "coverage")
        elif found.failed and found.passed:
            _by_conditions(found, traces, shipped_ranker())
        else:
            _by_single_runs(found, traces, shipped_ranker())
    return found


def _by_conditions(found: Localization, traces: Sequence[Trace], ranker: Ranker) -> None:
    numbers = [number for number, trace in enumerate(traces) if trace.outcome]
    known = [traces[number] for number in numbers]
    search = Search(known)
    found.method = "conditions"
    found.suspects = [suspect_of(finding, search, known) for finding in search.findings]
    marks: dict[int, list[Mark]] = defaultdict(list)
    explained = np.zeros(len(known), bool)
    for cause, suspect in zip(search.causes, found.suspects, strict=False):
        explained |= cause.holds
        why = f"like {suspect.failures} failures, it {suspect._claim}"
        # The step comes first if the cause is nearly always fatal, and is only lifted if not.
        strength = (suspect.failures / (suspect.failures + suspect.passes)) ** 2
        field = suspect.condition.field if suspect.condition else None
        for run, at in failing_steps(cause, search).items():
            marks[numbers[run]].append(Mark(at, strength, why, field, True))
    columns, departures = search.columns, search.departures
    for step in np.flatnonzero(departures.strength).tolist():
        run, (field, why) = int(columns.run[step]), departures.reasons[departures.reason[step]]
        marks[numbers[run]].append(Mark(step - int(columns.starts[run]), float(departures.strength[step]), why, field))
    for run, marked in marks.items():
        marked[:] = [mark for mark in marked if not _is_own_verdict(traces[run], mark)]
    if search.pooled:
        found.notes.append(
            f"{search.pooled} tasks ran only once, so their runs are compared with each other. "
            "Among them, a suspect may only mark the harder tasks."
        )
    if search.causes:
        found.verdict = f"{found.suspects[0].summary}."
        if search.causes[0].candidate.family.kind == "error":
            found.verdict += " Nothing before that error sets those runs apart."
        if rest := int((search.failed & ~explained).sum()):
            found.notes.append(f"{rest} of the {found.failed} failures remain unexplained.")
    elif search.tried:
        found.verdict = (
            f"Nothing stands out. Of {search.tried:,} conditions tried, none separates the {found.failed} "
            f"failed runs from the {found.passed} that passed by more than chance would."
        )
    else:
        found.verdict = (
            "Nothing stands out. Within each task, the runs end alike, look alike or are too few to "
            "compare. Repeat a task until several runs pass and several fail."
        )
    del search, columns, departures
    found.runs = rank_steps(traces, ranker, marks)


def _is_own_verdict(trace: Trace, mark: Mark) -> bool:
    """A run that ends by raising has only said that it failed."""
    return mark.field == "error" and mark.at == len(trace.steps) - 1 and trace.steps[mark.at].action == RETURN


def _by_single_runs(found: Localization, traces: Sequence[Trace], ranker: Ranker) -> None:
    found.method = "single runs"
    found.runs = rank_steps(traces, ranker)
    ranked = [run for run in found.runs if run.indexes]
    if not ranked:
        found.verdict = "No run failed." if found.passed == len(traces) else "The runs that did not pass have no steps."
        return
    lacking = (
        "There are no passing runs to compare" if found.failed else "Outcomes unknown: no run is known to have failed"
    )
    found.verdict = (
        f"{lacking}, so each run's steps are ranked from that run alone. "
        "Read the first few; the first is often not the fault."
    )
    shares: dict[tuple[str, str], float] = defaultdict(float)
    firsts: dict[tuple[str, str], list[RankedRun]] = defaultdict(list)
    for run in ranked:
        firsts[run.agents[0], run.actions[0]].append(run)
        for agent, action, score in zip(run.agents, run.actions, run.scores[:MOST_LISTED], strict=False):
            shares[agent, action] += score / len(ranked)
    for pair in sorted(shares, key=lambda pair: -shares[pair])[:MOST_LISTED]:
        summary = f"{'/'.join(pair)} is the most suspicious step in {len(firsts[pair])} of {len(ranked)} runs"
        places = [Place._of(run.trace, run.short_list(1)[0][0]) for run in firsts[pair][:3]]
        found.suspects.append(Suspect(*pair, None, round(shares[pair], 4), False, summary, places=places))


def _by_spectrum(found: Localization, traces: Sequence[Trace], window: Window, formula: str, count: str) -> None:
    timeline = Timeline(traces)
    spectrum = Spectrum.of(timeline, window)
    scores = spectrum.scores(formula, count)
    if not found.failed:
        raise BadInput("A spectrum needs a failed run. Give their outcomes (--outcomes FILE or --fail-when RULE).")
    found.method = f"spectrum: window {window}, {formula.lower()}, by {count}"
    ef, ep, _, _ = spectrum.counts()
    p_values = _p_values(spectrum, traces)
    best_first = np.argsort(-scores, kind="stable")
    for element in best_first[np.sort(np.unique(spectrum.pair[best_first], return_index=True)[1])].tolist():
        agent, action = timeline.pairs[spectrum.pair[element]]
        number = None if window.strategy == "none" else int(spectrum.window[element])
        when = "" if number is None else f" in window {number}"
        summary = (
            f"{ef[element]:.0f} of {found.failed} failures had the step {agent}/{action}"
            f"{when}, and {ep[element]:.0f} of {found.passed} passes"
        )
        p_value = p_values.get(element, 1.0)
        found.suspects.append(
            Suspect(
                agent,
                action,
                None,
                float(scores[element]),
                p_value <= LEVEL,
                summary,
                "companion" if p_value <= LEVEL else "lead",
                float(f"{max(p_value, 1e-300):.2g}"),
                int(ef[element]),
                int(ep[element]),
                window=number,
                failed=found.failed,
                passed=found.passed,
            )
        )
    if not found.suspects:
        raise BadInput("The runs have no steps, so they have no spectrum. Check the traces.")
    top = found.suspects[0]
    found.verdict = f"{top.summary}." + ("" if top.significant else " Chance alone could give that.")
    step_scores = spectrum.step_scores(scores)
    for number, trace in enumerate(traces):
        found.runs.append(RankedRun(trace, count_messages(trace.steps)))
        if trace.outcome != "pass":
            fill(
                found.runs[-1],
                list(trace.steps),
                step_scores[timeline.starts[number] : timeline.starts[number + 1]],
            )


def _p_values(spectrum: Spectrum, traces: Sequence[Trace]) -> dict[int, float]:
    element, run = spectrum.coverage
    groups = np.split(run.astype(np.int32), np.flatnonzero(np.diff(element)) + 1)
    families = [Family("step", number, runs, runs, None) for number, runs in enumerate(groups) if len(runs) > 1]
    timeline = spectrum.timeline
    comparison = Comparison(families, timeline.failed, strata_of(traces)[0], timeline.failed | timeline.passed)
    return {candidate.family.pair: comparison.p_value(candidate) for candidate in comparison.candidates}
