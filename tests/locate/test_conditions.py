"""Planted causes in simulated runs."""

import random

import numpy as np
import pytest
from locate.simulated import CAUSES, campaign, names, shuffled_within_tasks

from labwarden.locate import Condition, locate
from labwarden.locate.families import Family, roundest
from labwarden.locate.significance import Comparison
from labwarden.traces import Step, Trace, split_by


def runs(make, number=200):
    rng = random.Random(1)
    return [make(f"r{at}", at, rng) for at in range(number)]


def one_call(name, failed, args, result=None, error=None, task=None):
    return Trace(
        name,
        [Step(0, "simulator", "simulate", args=args, result=result, error=error)],
        "fail" if failed else "pass",
        task,
    )


def causes(traces):
    return [suspect for suspect in locate(traces).suspects if suspect.role == "cause"]


@pytest.mark.parametrize("cause", CAUSES)
def test_a_planted_cause_ranks_above_symptoms_that_fit_better(cause):
    suspects = locate(campaign(cause, seed=100)).suspects
    assert names(suspects[0], cause)
    assert next(s.role for s in suspects if s.action == "summarize") == "symptom"
    assert [s.score for s in suspects] == sorted((s.score for s in suspects), reverse=True)


def test_the_answer_counts_runs_names_the_unit_and_says_who_set_the_value():
    def make(name, at, rng):
        cutoff = rng.choice([300, 350]) if at < 54 or at >= 198 else rng.choice([400, 450, 450, 500])
        steps = [
            Step(0, "planner", "plan", "message", f"Use a cutoff of {cutoff} eV."),
            Step(
                1,
                "simulator",
                "simulate",
                args={"cutoff": f"{cutoff} eV" if at % 3 else f"{cutoff / 1000} keV"},
            ),
        ]
        return Trace(name, steps, "fail" if at < 60 else "pass")

    found = locate(runs(make))
    assert found.verdict == (
        "54 of 60 failures had cutoff < 400 eV in simulator/simulate, and 2 of 140 passes; "
        "first set by planner (r1, step 0)."
    )
    assert found.suspects[0].passing_value == "450 eV"
    assert found.runs[0].indexes[0] == 1
    assert "6 of the 60 failures remain unexplained." in found.notes


def test_a_hard_task_is_not_taken_for_a_fault():
    def make(name, at, rng):
        hard = at % 2
        args = {"spin": bool(hard) if rng.random() < 0.95 else not hard}
        return one_call(name, rng.random() < (0.8 if hard else 0.1), args, task=f"t{hard}")

    traces = runs(make)
    assert locate(traces).verdict.startswith("Nothing stands out")
    for trace in traces:
        trace.task = None
    assert causes(traces)[0].condition == Condition("args.spin", "==", True)


@pytest.mark.parametrize("with_errors", [True, False])
def test_a_cause_and_a_failing_node_are_both_found(with_errors):
    def make(name, at, rng):
        cutoff, node = rng.randrange(300, 800, 50), rng.randrange(12)
        error = "NodeLost" if node == 7 else "NotConverged" if cutoff < 400 else None
        return one_call(
            name,
            error or rng.random() < 0.03,
            {"cutoff": cutoff},
            {"node": node},
            error if with_errors else None,
        )

    assert [(cause.condition, cause.error) for cause in causes(runs(make))] == [
        (Condition("args.cutoff", "<", 400), "NotConverged" if with_errors else None),
        (Condition("result.node", "==", 7), "NodeLost" if with_errors else None),
    ]


def test_both_ends_of_a_working_range_are_found():
    def make(name, at, rng):
        kelvin = rng.randrange(100, 1100, 100)
        return one_call(name, not 300 <= kelvin <= 800, {"settings": {"t": {"value": kelvin, "unit": "K"}}})

    assert {cause.condition for cause in causes(runs(make))} == {
        Condition("args.settings.t", "<", 300, "K"),
        Condition("args.settings.t", ">", 800, "K"),
    }


@pytest.mark.parametrize("fatal", [1.0, 0.9])
def test_an_earlier_bystander_does_not_displace_the_cause(fatal):
    def make(name, at, rng):
        low = rng.random() < 0.3
        steps = [
            Step(0, "planner", "choose", args={"quick": low if rng.random() < 0.85 else not low}),
            Step(1, "simulator", "simulate", args={"cutoff": 300 if low else 500}),
        ]
        return Trace(name, steps, "fail" if rng.random() < (fatal if low else 1 - fatal) else "pass")

    assert [cause.condition.field for cause in causes(runs(make))] == ["args.cutoff"]


def test_a_harmful_step_is_blamed_itself_and_not_for_its_arguments():
    def make(name, at, rng):
        steps = [Step(0, "coder", "patch", args={"size": rng.random()})] * (rng.random() < 0.3)
        failed = rng.random() < (0.9 if steps else 0.1)
        return Trace(name, [*steps, Step(len(steps), "coder", "submit")], "fail" if failed else "pass")

    assert [(cause.action, cause.condition) for cause in causes(runs(make))] == [("patch", None)]


@pytest.mark.parametrize("misreported", [0, 0.03])
def test_a_reported_status_is_a_symptom_although_it_is_an_argument(misreported):
    def make(name, at, rng):
        cutoff = rng.choice([300, 400, 500, 600])
        failed = rng.random() < (0.8 if cutoff < 400 else 0.1)
        trace = one_call(name, failed, {"cutoff": cutoff})
        status = "bad" if failed != (rng.random() < misreported) else "good"
        trace.steps.append(Step(1, "analyst", "file", args={"status": status}))
        return trace

    assert [cause.condition for cause in causes(runs(make))] == [Condition("args.cutoff", "<", 400)]


def test_totals_that_point_the_other_way_come_with_what_the_tasks_predict():
    counts = {("easy", True): (27, 63), ("easy", False): (0, 20), ("hard", True): (10, 0), ("hard", False): (48, 32)}
    traces = [
        one_call(f"{task}{quick}{at}", at < failures, {"quick": quick}, task=task)
        for (task, quick), (failures, passes) in counts.items()
        for at in range(failures + passes)
    ]
    assert locate(traces).verdict.startswith(
        "37 of 85 failures had quick == true in simulator/simulate, and 63 of 115 passes; "
        "but these runs had easier tasks, which predict only 28.5 failures among them"
    )


def test_nan_is_a_value_that_can_be_blamed():
    traces = runs(lambda name, at, rng: one_call(name, at < 20, {"x": np.nan if at < 20 else np.float32(rng.random())}))
    assert causes(traces)[0].condition == Condition("args.x", "==", "NaN")


def test_one_campaign_run_is_diagnosed_by_sub_agent():
    steps = []
    for case in range(40):
        cutoff, scope = 300 + 50 * (case % 5), f"screen/evaluate#{case}"
        error = "NotConverged" if cutoff < 400 else None
        steps.append(Step(len(steps), "evaluate", "invoke", "agent", args={"cutoff": cutoff}, error=error, path=scope))
        steps.append(
            Step(
                len(steps),
                "evaluate",
                "simulate",
                args={"cutoff": cutoff},
                error=error,
                path=f"{scope}/simulate#0",
            )
        )
    (cause,) = causes(split_by([Trace("night", steps)], "evaluate").traces)
    assert (cause.action, cause.condition, cause.set_by) == (
        "simulate",
        Condition("args.cutoff", "<", 400),
        "screen",
    )
    assert (len(cause.places), cause.places[0].path) == (16, "screen/evaluate#0/simulate#0")


def test_shuffled_outcomes_seldom_raise_a_suspect():
    traces = campaign("low", seed=100, runs=60)
    trials = [locate(shuffled_within_tasks(traces, seed)) for seed in range(60)]
    assert sum(any(suspect.significant for suspect in trial.suspects) for trial in trials) <= 4


def test_the_p_value_of_one_condition_is_fishers():
    failed = np.array([True] * 4 + [False] * 6)
    holds = np.array([0, 1, 2, 4], np.int32)
    comparison = Comparison([Family("step", 0, holds, holds, None)], failed, np.zeros(10, int), np.ones(10, bool))
    (candidate,) = comparison.candidates
    assert (candidate.excess, candidate.variance) == (pytest.approx(3 - 1.6), pytest.approx(4 * 6 * 0.24 / 9))
    assert comparison.p_value(candidate) == pytest.approx(25 / 210, abs=0.04)


@pytest.mark.parametrize(
    ("inside", "outside", "threshold"),
    [
        (350, 400, 400),
        (397.2, 403.1, 400),
        (900, 800, 800),
        (0.0123, 0.0171, 0.015),
        (-3, 2, 0),
        (1e-9, 1e-8, 1e-8),
    ],
)
def test_thresholds_are_round(inside, outside, threshold):
    assert roundest(inside, outside) == threshold
