"""The Analyst summarises results with their uncertainty, and finds correlations and anomalies."""

from __future__ import annotations

import statistics
from collections.abc import Sequence

from labwarden.define.agents import agent
from labwarden.define.this_call import call
from labwarden.define.tools import tool
from labwarden.errors import needs_extra
from labwarden.runtime.effects.notes import reason
from labwarden.team import recording
from labwarden.team.consulting import Model, advise
from labwarden.team.roles.scout import Lead, outliers
from labwarden.team.space import Features, Goal, Observation, matrix, plain_features
from labwarden.team.validation import Data
from labwarden.values.files import File


class Estimate(Data):
    count: int
    mean: float
    interval: tuple[float, float] | None
    """Student's 95% interval for the mean. It describes what was tried, which a planner does not pick at random."""


class Correlation(Data):
    feature: str
    rho: float
    """Spearman's."""
    p: float
    """Multiplied by the number of features tried."""


class Summary(Data):
    text: str
    evaluated: int
    failed: int
    best: list[Observation] = []
    overall: Estimate | None = None
    by_tag: dict[str, Estimate] = {}
    correlations: list[Correlation] = []
    anomalies: list[Lead] = []
    plot: File | None = None
    interpretation: str | None = None
    """A model's words. The figures never come from it."""


def _estimate(values: Sequence[float]) -> Estimate:
    from scipy import stats

    mean, count = statistics.fmean(values), len(values)
    half = float(stats.t.ppf(0.975, count - 1) * stats.sem(values)) if count > 1 else None
    return Estimate(count=count, mean=mean, interval=None if half is None else (mean - half, mean + half))


def summarize(goal: Goal, observations: list[Observation], names: list[str], rows: list[list[float]]) -> Summary:
    """`rows` are the features of the observations that have a value."""
    from scipy import stats

    known = [(one, one.value) for one in observations if one.value is not None]
    values, failed = [value for _, value in known], len(observations) - len(known)
    if not known:
        return Summary(text=f"None of {len(observations)} evaluations gave a result.", evaluated=failed, failed=failed)
    correlations = []
    for name, column in (
        zip(names, zip(*rows, strict=True), strict=True) if len(set(values)) > 1 and len(values) > 3 else ()
    ):
        test = stats.spearmanr(column, values)
        correlations.append(Correlation(feature=name, rho=float(test.statistic), p=min(1, test.pvalue * len(names))))
    correlations.sort(key=lambda correlation: -abs(correlation.rho))
    why = "{} is {:+.1f} robust standard deviations from the median."
    anomalies = [
        Lead(kind="anomaly", title=f"Check {known[n][0].name}", why=why.format(goal._show(values[n]), score))
        for n, score in outliers(values).items()
    ]
    best, overall = sorted(known, key=lambda pair: goal._sign * pair[1])[:5], _estimate(values)
    text = f"The best of {len(known)} results is {best[0][0].name}, at {goal._show(best[0][1])}."
    if overall.interval:
        text += f" Their mean is {overall.mean:.3g} ± {goal._show(overall.interval[1] - overall.mean)} (95%)."
    for found in (found for found in correlations[:2] if found.p < 0.05):
        text += f" It {'rises' if found.rho > 0 else 'falls'} with {found.feature} (rho {found.rho:+.2f})."
    tags = sorted({tag for one, _ in known for tag in one.tags})
    by_tag = {tag: _estimate([value for one, value in known if tag in one.tags]) for tag in tags}
    return Summary(
        text=text + (f" {failed} failed." if failed else ""),
        best=[one for one, _ in best],
        overall=overall,
        by_tag=by_tag,
        correlations=correlations,
        anomalies=anomalies,
        evaluated=len(observations),
        failed=failed,
    )


@tool(effect="sandboxed")
def plot_results(label: str, values: list[float], lowest_is_best: bool, by_tag: dict[str, Estimate]) -> File:
    """Results in order with the best so far, beside each tag's mean and interval."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise needs_extra("A plot", "matplotlib", "team") from None
    figure, numbers = Figure(figsize=(9, 3.6), layout="constrained"), range(1, len(values) + 1)
    progress, families = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    progress.plot(numbers, values, "o", markersize=4, color="0.5", label="result")
    best = [(min if lowest_is_best else max)(values[:n]) for n in numbers]
    progress.step(numbers, best, where="post", label="best so far")
    progress.set_xlabel("evaluation")
    progress.set_ylabel(label, parse_math=False)
    progress.legend(frameon=False)
    errors = [one.interval[1] - one.mean if one.interval else 0 for one in by_tag.values()]
    families.errorbar(range(len(by_tag)), [one.mean for one in by_tag.values()], errors, fmt="o", capsize=3)
    families.set_xticks(range(len(by_tag)), list(by_tag), parse_math=False)
    families.set_xlabel("mean and 95% interval, by tag")
    figure.savefig(path := call().folder / "results.png", dpi=120, metadata={"Software": None})
    return File(path)


@agent(role="analyst")
async def analyst(
    goal: Goal,
    observations: Sequence[Observation],
    *,
    plot: bool = False,
    features: Features = plain_features,
    model: Model | None = None,
) -> Summary:
    """With `plot`, the contract must let it call `plot_results`."""
    known = [observation for observation in observations if observation.value is not None]
    summary = await recording.compute("summarize", summarize, goal, list(observations), *matrix(known, features))
    if plot and known:
        label = (goal.measure or "result") + (f" ({goal.unit})" if goal.unit else "")
        summary.plot = await plot_results(label, [one.value for one in known], goal._sign > 0, summary.by_tag)
    task = "Say in two sentences what these results suggest, and what they cannot show."
    facts = {"goal": goal.objective, "summary": summary.text, "by tag": summary.by_tag}
    summary.interpretation = await advise(model, "analyst", task, str, facts)
    reason(summary.text)
    return summary
