"""The poster's method, against cases worked out by hand."""

import sys

import numpy as np
import pytest

from labwarden.errors import BadInput
from labwarden.locate import evaluate, locate
from labwarden.locate.formulae import FORMULAE
from labwarden.locate.report import render_html
from labwarden.locate.scoring import folds_of, hits, wilson
from labwarden.locate.spectrum import Spectrum, Timeline
from labwarden.locate.windows import Window
from labwarden.traces import Label, Step, Trace


def run(name, outcome, agents, task=None):
    return Trace(name, [Step(at, agent, "act") for at, agent in enumerate(agents)], outcome, task)


# fmt: off
def mid(x, y, z):  # laid out as on the poster, where this is line 1
    m = z
    if y < z:
        if x < y:
            m = y
        elif x < z:
            m = y  # the fault
    else:  # noqa: PLR5501, RUF100
        if x > y:  # noqa: SIM114, RUF100
            m = y
        elif x > z:
            m = x
    return m
# fmt: on


def coverage_of_mid(numbers):
    lines = []

    def record(frame, event, _):
        if event in ("call", "line"):
            lines.append(frame.f_lineno - mid.__code__.co_firstlineno + 1)
        return record

    earlier = sys.gettrace()
    sys.settrace(record)
    try:
        answer = mid(*numbers)
    finally:
        sys.settrace(earlier)
    return run(str(numbers), "pass" if answer == sorted(numbers)[1] else "fail", [f"line {n}" for n in lines])


@pytest.mark.parametrize(
    ("formula", "score"),
    [("tarantula", 5 / 6), ("ochiai", 0.5**0.5), ("jaccard", 0.5), ("kulczynski2", 0.75), ("dstar2", 1.0)],
)
def test_line_seven_of_mid_ranks_first(formula, score):
    cases = [(3, 3, 5), (1, 2, 3), (3, 2, 1), (5, 5, 5), (5, 3, 4), (2, 1, 3)]
    traces = [coverage_of_mid(case) for case in cases]
    assert [trace.outcome for trace in traces] == ["pass"] * 5 + ["fail"]
    first, second = locate(traces, window="none", formula=formula).suspects[:2]
    assert (first.agent, second.agent, first.significant) == ("line 7", "line 6", False)
    assert first.score == pytest.approx(score)
    assert first.score > second.score


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("kulczynski2", (3 / 4 + 3 / 5) / 2),
        ("ochiai", 3 / 20**0.5),
        ("tarantula", 0.75 / (0.75 + 0.25)),
        ("jaccard", 3 / 6),
        ("dstar2", 9 / 3),
    ],
)
def test_formulae(formula, expected):
    ef, ep, nf, np_ = np.array([[3.0, 0, 4], [2, 0, 0], [1, 4, 0], [6, 8, 8]])
    usual, uncovered, perfect = FORMULAE[formula](ef, ep, nf, np_)
    assert (usual, uncovered) == (pytest.approx(expected), 0)
    assert usual < perfect < np.inf


@pytest.mark.parametrize(
    ("window", "expected"),
    [
        ("none", "0 0 0 0 0 0 0"),
        ("absolute:3", "0 0 0 1 1 1 2"),
        ("relative:3", "0 0 0 1 1 2 2"),
        ("relative:14", "0 2 4 6 8 10 12"),
        ("sliding:2:1", "0 0 0,1 1 1,2 2 2,3"),
        ("sliding:1:2", "0 0,1 0,1,2 1,2,3 2,3,4 3,4,5 4,5,6"),
        ("dynamic:1", "0 0 1 1 1 2 2"),
        ("dynamic:2", "0 0 0 0 0 1 1"),
    ],
)
def test_windows(window, expected):
    spectrum = Spectrum.of(Timeline([run("r", "fail", "LaLLbLc")]), Window.parse(window))
    windows = [spectrum.window[spectrum.element[spectrum.step == step]] for step in range(7)]
    assert " ".join(",".join(map(str, numbers)) for numbers in windows) == expected


def test_frequency_counts_steps_and_coverage_counts_runs():
    traces = [run("1", "fail", "aaa"), run("2", "fail", "b"), run("3", "pass", "ab")]
    scores = {
        count: next(s.score for s in locate(traces, formula="jaccard", count=count).suspects if s.agent == "a")
        for count in ("coverage", "frequency")
    }
    assert scores == {"coverage": pytest.approx(1 / 3), "frequency": pytest.approx(3 / 5)}


def test_a_pair_scores_as_its_best_window():
    traces = [run("f", "fail", "abb"), run("p", "pass", "bba")]
    assert {suspect.score for suspect in locate(traces, window="none", formula="jaccard").suspects} == {0.5}
    found = locate(traces, window="absolute:1", formula="jaccard")
    assert [(s.agent, s.window, s.score) for s in found.suspects] == [("a", 0, 1.0), ("b", 2, 1.0)]
    assert list(found.runs[0].indexes) == [0, 2, 1]


@pytest.mark.parametrize(
    "options", [{"window": "relative:0"}, {"window": "sliding:3"}, {"formula": "ochai"}, {"count": "x"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(BadInput, match="is not a"):
        locate([run("f", "fail", "a")], **options)


def test_ties_are_averaged():
    assert hits(np.array([9.0, 5, 5, 5, 5, 1]), 2).tolist() == [0, 0.5, 1, 1, 1]


def test_wilson_interval():
    assert wilson(0.5, 100) == (40.4, 59.6)


def test_a_task_never_straddles_folds():
    task = np.repeat(np.arange(25), 3)
    assert len(set(zip(task, folds_of(task), strict=True))) == 25


def test_the_posters_table():
    traces = [
        run("f1", "fail", "aaab"),
        run("f2", "fail", "aaab"),
        run("f3", "fail", "aaac"),
        run("p", "pass", "aaac"),
    ]
    table = evaluate(traces, {"f1": Label(3), "f2": Label(3), "f3": Label(3)})
    rows = {row.method: row.top for row in table.pairs}
    assert list(rows)[:4] == ["absolute", "relative", "sliding", "dynamic"]
    # Kulczynski2 gives a 0.875, b 0.833 and c 0.417. The labels are b, b and c, and b has 2 of 16 steps.
    assert rows["baseline (one window)"][:2] == [0, 100]
    assert rows["ceiling (best possible)"][:2] == [66.7, 100]
    assert rows["random (weighted)"][0] == pytest.approx(12.5, abs=1.5)
    assert next(row.top[:2] for row in table.steps if row.method == "random") == [25, 75]
    # Tarantula gives b 1, a 0.5 and c 0.25.
    assert (table.formulae[0].method, table.formulae[0].top[0], len(table.formulae)) == ("tarantula", 66.7, 5)


def test_the_report_counts_the_steps_in_each_window_as_the_poster_does():
    found = locate([run("f", "fail", "aaab", "t"), run("g", "fail", "abbb", "t"), run("p", "pass", "bbaa", "t")])
    page = render_html(found, "relative:2")
    assert '<th scope="row">a / act</th><td>3/0</td><td>1/2</td>' in page
    assert evaluate([one.trace for one in found.runs], {"f": Label(0)}).outcomes == {"t": {"passed": 1, "failed": 2}}


def test_tuning_never_sees_the_task_it_is_scored_on():
    # Only windows of width 1 separate x in the first task. The second has nothing to prefer them for.
    traces = [
        run("f", "fail", "axaa", "one"),
        run("p", "pass", "xaaa", "one"),
        run("q", "pass", "aaxa", "one"),
    ]
    traces += [run("g", "fail", "y", "two"), run("r", "pass", "z", "two")]
    absolute = evaluate(traces, {"f": Label(1), "g": Label(0)}).pairs[0]
    assert sorted(absolute.tuned) == ["absolute:1", "absolute:3"]
    assert absolute.top[0] == 75  # the first task ties x with a; tuned on itself it would score 100


def test_a_label_outside_its_run_is_refused():
    with pytest.raises(BadInput, match="names step 10, which the run does not have"):
        evaluate([run("f", "fail", "ab")], {"f": Label(10)})
