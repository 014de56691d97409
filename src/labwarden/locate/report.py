"""One self-contained HTML page: verdict, suspects, heat map, example steps. It has no scripts."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import resources

import jinja2
import numpy as np

from labwarden.locate.explain import excerpt, show
from labwarden.locate.results import Localization
from labwarden.locate.spectrum import Spectrum, Timeline
from labwarden.locate.windows import Window
from labwarden.traces import Step

MOST_ROWS = 25
MOST_COLUMNS = 40
MOST_RUNS = 50


@dataclass(frozen=True)
class Cell:
    failures: int
    passes: int
    difference: int  # percentage points
    failed_steps: int
    passed_steps: int


@dataclass(frozen=True)
class HeatMap:
    window: Window
    rows: list[tuple[str, list[Cell | None]]]
    all_rows: int
    columns: int
    all_columns: int


def render_html(found: Localization, window: str | None = None) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    page = resources.files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    ranked = [run for run in found.runs if run.indexes]
    significant = sum(suspect.significant for suspect in found.suspects)
    traces = {run.trace.name: run.trace for run in found.runs}

    def step_at(run: str, index: int, action: str) -> Step:
        steps = [step for step in traces[run].steps if step.index == index]
        return next((step for step in steps if step.action == action), steps[0])

    return environment.from_string(page).render(
        found=found,
        suspects=found.suspects[: min(significant + 3, MOST_ROWS) if significant else 10],
        heat=heat_map(found, Window.parse(window) if window else None),
        runs=ranked[:MOST_RUNS],
        all_runs=len(ranked),
        step_at=step_at,
        excerpt=excerpt,
        show=show,
    )


def heat_map(found: Localization, window: Window | None = None) -> HeatMap:
    timeline = Timeline([run.trace for run in found.runs])
    if not found.failed:  # runs of unknown outcome are what is being looked at
        timeline.failed = ~timeline.passed
    window = window or Window("relative", int(np.clip(np.median(np.diff(timeline.starts)), 1, 10)))
    spectrum = Spectrum.of(timeline, window)
    ef, ep, _, _ = spectrum.counts()
    sf, sp, _, _ = spectrum.counts("frequency")
    difference = 100 * (ef / max(timeline.failed.sum(), 1) - ep / max(timeline.passed.sum(), 1))
    shown = np.sort(np.argsort(-spectrum.pair_scores(np.abs(difference)), kind="stable")[:MOST_ROWS])
    all_columns = int(spectrum.window.max(initial=0)) + 1
    columns = min(all_columns, MOST_COLUMNS)
    rows = []
    for pair in shown.tolist():
        cells: list[Cell | None] = [None] * columns
        for element in np.flatnonzero((spectrum.pair == pair) & (spectrum.window < columns)):
            cells[spectrum.window[element]] = Cell(*(round(count[element]) for count in (ef, ep, difference, sf, sp)))
        rows.append((" / ".join(timeline.pairs[pair]), cells))
    return HeatMap(window, rows, len(timeline.pairs), columns, all_columns)
