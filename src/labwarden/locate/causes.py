"""Finds the conditions that set failing runs apart, and ranks each cause above its symptoms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from labwarden.locate.columns import Columns
from labwarden.locate.departures import Departures
from labwarden.locate.families import Compact, Family, families_of
from labwarden.locate.significance import LEVEL, Candidate, Comparison, Mask, association, strata_of
from labwarden.traces import Trace

MOST_CAUSES = 6
MOST_LISTED = 20
_FURTHER_LEVEL = 0.01  # each further search is another chance of a false alarm
_SMALLEST_GROUP = 3
_MOST_WEIGHED = 150
_NEAR_TIE = 0.93
_CLEAR = 2.5  # a z-score
_PLAINEST_FIRST = ("step", "missing", "args", "loop", "order", "result", "error", "position")
_MOMENT_IN_STEP = {"missing": -0.25, "args": 0.1, "result": 0.5, "error": 0.75}


@dataclass(eq=False)
class Finding:
    candidate: Candidate
    holds: Mask
    score: float
    p_value: float
    significant: bool
    error: str | None = None
    follows: Finding | None = None


class Search:
    """Runs with a known outcome go in. `findings` lists causes, then what goes with them, then the rest."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self.columns = Columns(traces)
        self.failed = np.array([trace.outcome == "fail" for trace in traces])
        self.strata, self.pooled = strata_of(traces)
        self.departures = Departures(self.columns, self.failed, self.strata)
        self._families = families_of(self.columns, self.strata, self.departures.see)
        self.departures.finish()
        self._total = len(traces)
        self._presence: dict[bytes, Mask] = {}
        self._everyone = np.ones(self._total, bool)
        self._overall = Comparison(self._families, self.failed, self.strata, self._everyone)
        self.tried = self._overall.tried
        self.causes: list[Finding] = []
        # One test gates everything, so grouping and repeating add no false alarms when nothing is there.
        if self._overall.candidates and self._overall.p_value(self._overall.candidates[0]) <= LEVEL:
            self._explain_each_error()
            self._explain(self._everyone, None)
        self.causes.sort(key=lambda cause: -cause.score)
        self.findings = self.causes + self._others()

    def _ochiai(self, holds: Mask) -> float:
        return float((holds & self.failed).sum() / np.sqrt(self.failed.sum() * holds.sum()))

    def _explain_each_error(self) -> None:
        errors = np.array(self.columns.first_error, object)
        groups = Counter(errors[self.failed].tolist())
        for error, size in groups.most_common(MOST_CAUSES):
            same = errors == error
            goes_with_failing = association(same, self.failed, self._everyone, self._everyone) > _CLEAR
            if error is not None and size >= _SMALLEST_GROUP and goes_with_failing:
                self._explain(same | ~self.failed, error)

    def _explain(self, among: Mask, error: str | None) -> None:
        """Takes the best cause, sets its runs aside, and looks again in the rest."""
        while len(self.causes) < MOST_CAUSES:
            unexplained = among.copy()
            for cause in self.causes:
                if error is None or cause.error == error:
                    unexplained &= ~cause.holds
            if (unexplained & self.failed).sum() < 2:
                return
            whole = unexplained.all()
            comparison = self._overall if whole else Comparison(self._families, self.failed, self.strata, unexplained)
            level = _FURTHER_LEVEL if self.causes else LEVEL
            strong = [
                candidate
                for candidate in comparison.candidates[:_MOST_WEIGHED]
                if comparison.p_value(candidate) <= level
                and not any(self._repeats(candidate, cause) for cause in self.causes)
            ]
            strong = list(filter(self._says_more_than_presence, strong)) or ([] if self.causes else strong)
            if not strong:
                return
            root = self._widened(self._root(strong, unexplained))
            holds = root.mask(self._total)
            score = 2 + self._ochiai(holds) / (2 if root.family.kind == "error" else 1)
            self.causes.append(Finding(root, holds, score, comparison.p_value(root), True, error))

    def _widened(self, candidate: Candidate) -> Candidate:
        """Failures that were set aside must not pull a threshold in, so it moves out to the first passing run."""
        family = candidate.family
        passing = np.flatnonzero(~self.failed[family.runs[candidate.size :]])
        limit = candidate.size + (passing[0] if len(passing) else len(family.runs))
        return replace(candidate, cut=int(np.searchsorted(family.ends, limit, side="right")) - 1)

    def _says_more_than_presence(self, candidate: Candidate) -> bool:
        """If a step is itself the trouble, so seems nearly any condition on it. Compare runs that have it."""
        family = candidate.family
        if family.kind in ("step", "missing", "error"):
            return True
        present = self._runs_with(family.steps)
        if family.later_steps is not None:
            present = present & self._runs_with(family.later_steps)
        return association(candidate.mask(self._total), self.failed, present, present) > _CLEAR

    def _runs_with(self, steps: Compact) -> Mask:
        """The runs that have a step of the same agent and action as any of `steps`."""
        pairs = np.bincount(self.columns.pair[steps], minlength=len(self.columns.pairs)) > 0
        if (key := pairs.tobytes()) not in self._presence:
            self._presence[key] = np.bincount(self.columns.run, pairs[self.columns.pair], self._total) > 0
        return self._presence[key]

    def _repeats(self, candidate: Candidate, cause: Finding) -> bool:
        """Whether this is a known cause again, or only what a known cause also leads to."""
        if self._same_subject(candidate.family, cause.candidate.family):
            return True
        holds = candidate.mask(self._total)
        if self._share(cause.holds, holds, self._everyone) > 0.9:
            return True
        return self._share(holds, cause.holds, self._everyone) > 0.7 and self._lead(cause.candidate, candidate) > 0

    def _same_subject(self, one: Family, other: Family) -> bool:
        same_action = self.columns.pairs[one.pair][1] == self.columns.pairs[other.pair][1]
        return one is other or (same_action and one.template is not None and one.template == other.template)

    def _root(self, strong: list[Candidate], among: Mask) -> Candidate:
        """Walks from the strongest condition back to the earliest one that accounts for it."""
        current, visited = strong[0], {strong[0].family}
        while upstream := next(
            (other for other in strong if other.family not in visited and self._explains(other, current, among)),
            None,
        ):
            current = upstream
            visited.add(current.family)
        return current

    def _explains(self, cause: Candidate, effect: Candidate, among: Mask) -> bool:
        kind, effect_kind = cause.family.kind, effect.family.kind
        if kind == "position" or cause.merit < 0.3 * effect.merit:
            return False
        holds, follows = cause.mask(self._total), effect.mask(self._total)
        if self._share(follows, holds, among) < 0.7:
            return False
        lead, ratio = self._lead(cause, effect), cause.merit / effect.merit
        if _NEAR_TIE <= ratio <= 1 / _NEAR_TIE and self._share(holds, follows, among) >= 0.8:
            return self._better_of_equals(cause, effect, lead)
        if lead <= 0 or (kind not in ("args", "result") and effect_kind in ("result", "error") and ratio < 0.5):
            return False
        if effect_kind in ("result", "error", "position"):
            return True
        # An agent chose the later one, so it may be the cause and the earlier one a bystander. A bystander
        # says nothing more about failing once the cause is known, but still goes with it within an outcome.
        adds = association(holds, self.failed, follows, among)
        goes_with = association(holds, follows, self.failed, among)
        if effect_kind == "args":
            return adds > goes_with or (adds == goes_with and self._is_closing_remark(effect))
        return goes_with <= max(_CLEAR, adds) or ratio >= 0.55

    def _is_closing_remark(self, candidate: Candidate) -> bool:
        """A category in the last step that matches the outcome exactly, such as a reported status."""
        runs, steps = candidate.family.runs, candidate.family.steps
        last = self.columns.starts[runs] + self.columns.lengths[runs] - 1
        return candidate.family.gaps is None and bool((steps == last).all())

    def _better_of_equals(self, one: Candidate, other: Candidate, lead: float) -> bool:
        """Of two conditions on much the same runs: the one to act on, else the earlier, else the plainer."""
        if leaf_name(one.family) and leaf_name(one.family) == leaf_name(other.family):
            settable = [self._is_tool_argument(candidate.family) for candidate in (one, other)]
            if settable[0] != settable[1]:
                return settable[0]
        kinds = one.family.kind, other.family.kind
        plainer = _PLAINEST_FIRST.index(kinds[0]) < _PLAINEST_FIRST.index(kinds[1])
        if "position" in kinds or {*kinds} in ({"order", "step"}, {"order", "missing"}):
            return plainer
        return lead > 0 or (lead == 0 and plainer)

    def _is_tool_argument(self, family: Family) -> bool:
        return family.kind == "args" and family.pair not in self.columns.invocations

    def _share(self, holds: Mask, of: Mask, among: Mask) -> float:
        """The share of the failures with `of` in which `holds` is true as well."""
        failures = of & self.failed & among
        return float((holds & failures).sum() / max(failures.sum(), 1))

    def _lead(self, one: Candidate, other: Candidate) -> float:
        """By how many steps `one` typically comes first, in failures that have both."""
        moments = np.full((2, self._total), np.nan)
        for row, candidate in enumerate((one, other)):
            family, size = candidate.family, candidate.size
            steps = family.steps if family.later_steps is None else family.later_steps
            moments[row, family.runs[:size]] = steps[:size] + _MOMENT_IN_STEP.get(family.kind, 0)
        gaps = (moments[1] - moments[0])[self.failed]
        gaps = gaps[~np.isnan(gaps)]
        return float(np.median(gaps)) if len(gaps) else 0.0

    def _others(self) -> list[Finding]:
        """The next best conditions, at most one for each field of each action."""
        others: list[Finding] = []
        echoes: set[tuple[str, str, bytes]] = set()
        seen = {self._topic(cause.candidate.family) for cause in self.causes}
        for candidate in self._overall.candidates:
            if len(self.causes) + len(others) >= MOST_LISTED:
                break
            if (topic := self._topic(candidate.family)) in seen:
                continue
            seen.add(topic)
            holds = candidate.mask(self._total)
            # One call's fields often move together, such as every property of the item that it looked up.
            echo = (self.columns.pairs[candidate.family.pair][1], candidate.family.kind, holds.tobytes())
            if echo in echoes:
                continue
            echoes.add(echo)
            p_value = self._overall.p_value(candidate)
            significant = bool(self.causes) and p_value <= LEVEL
            if significant and not self._says_more_than_presence(candidate):
                continue
            correlation = candidate.merit / self._total**0.5
            finding = Finding(candidate, holds, significant + correlation, p_value, significant)
            if finding.significant:
                finding.follows = max(self.causes, key=lambda cause: (cause.holds & holds & self.failed).sum())
            others.append(finding)
        return sorted(others, key=lambda finding: -finding.score)

    def _topic(self, family: Family) -> tuple[str, ...]:
        agent, action = self.columns.pairs[family.pair]
        if family.template and family.kind in ("args", "result", "error"):
            return action, family.template.field, str(family.template.value) if family.kind == "error" else ""
        return agent, action, "missing" if family.kind == "missing" else "", ""

    def could_meet(self, finding: Finding) -> Mask:
        """The runs that a finding's rate is of: a step cannot be missing from a task that never has it."""
        family = finding.candidate.family
        if family.kind != "missing":
            return self._everyone
        has_it = np.bincount(self.columns.run, self.columns.pair == family.pair, self._total) > 0
        return finding.holds | has_it

    def comes_later(self, finding: Finding) -> bool:
        return finding.follows is not None and self._lead(finding.follows.candidate, finding.candidate) > 0


def leaf_name(family: Family) -> str:
    """`cutoff`, for a condition on `args.cutoff` or on `result.settings.cutoff`."""
    return family.template.field.rpartition(".")[2] if family.template and "." in family.template.field else ""
