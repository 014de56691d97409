"""A fault that only one failed run has is found by comparing that run with passing ones."""

import random
from dataclasses import replace

import numpy as np
import pytest

from labwarden.locate import locate
from labwarden.locate.scoring import hits
from labwarden.traces import Step, Trace


def usual(seed):
    rng = random.Random(seed)
    mass = round(rng.uniform(1, 3), 3)
    return [
        Step(0, "planner", "weigh", result={"mass": mass, "ticket": f"T{seed}x"}),
        Step(0, "operator", "check_oven", result={"fine": True}),
        Step(0, "operator", "load", args={"mass": mass}),
        Step(0, "operator", "heat", args={"temperature": f"{rng.uniform(400, 500):.1f} K", "gas": "argon"}),
        Step(0, "analyst", "measure", result={"yield": rng.gauss(0.8, 0.02), "peaks": [1, 2, 3, 4]}),
        Step(0, "analyst", "summarize", result={"good": True}),
    ]


def trace(name, steps, outcome, task=None):
    return Trace(name, [replace(step, index=index) for index, step in enumerate(steps)], outcome, task)


def changed(steps, at, **fields):
    return [*steps[:at], replace(steps[at], **fields), *steps[at + 1 :]]


FAULTS = {
    "far value": (3, lambda s: changed(s, 3, args={"temperature": "180 K", "gas": "argon"})),
    "new category": (3, lambda s: changed(s, 3, args={**s[3].args, "gas": "air"})),
    "usual value from nowhere": (2, lambda s: changed(s, 2, args={"mass": 2.0001})),
    "lost field": (0, lambda s: changed(s, 0, result={"mass": s[0].result["mass"]})),
    "short list": (4, lambda s: changed(s, 4, result={**s[4].result, "peaks": [1, 2]})),
    "skipped step": (1, lambda s: [s[0], *s[2:]]),
    "repeat": (4, lambda s: [*s[:4], s[3], *s[4:]]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_first_departure_ranks_above_its_symptom(fault):
    at, spoil = FAULTS[fault]
    steps = spoil(usual(999))
    failed = trace("bad", changed(steps, len(steps) - 1, result={"good": False}), "fail")
    found = locate([*(trace(f"r{n}", usual(n), "pass") for n in range(60)), failed])
    assert found.runs[-1].indexes[0] == at
    assert "passing runs" in found.runs[-1].evidence[0][0]
    assert not any(suspect.significant for suspect in found.suspects)


def test_runs_that_only_differ_by_chance_seldom_depart():
    found = locate([trace(f"r{n}", usual(n), "fail" if n < 40 else "pass") for n in range(160)])
    assert sum(any("passing runs" in why for whys in run.evidence for why in whys) for run in found.runs) <= 4


def test_a_step_is_not_missing_from_a_task_that_never_has_it():
    oven = [trace(f"a{n}", FAULTS["skipped step"][1](usual(n)), "fail", "oven") for n in range(20)]
    oven += [trace(f"b{n}", usual(n), "pass", "oven") for n in range(40)]
    desk = [trace(f"c{n}", usual(n)[:1], "fail" if n % 2 else "pass", "desk") for n in range(40)]
    top = locate(oven + desk).suspects[0]
    assert (top.action, top.condition.field, top.failures, top.passes) == ("check_oven", "count", 20, 0)


def test_either_of_two_faulty_steps_counts():
    assert hits(np.array([3.0, 2, 1]), 2, 0)[0] == 1
    assert hits(np.ones(4), 0, 1).tolist() == [0.5, 1, 1, 1, 1]
    assert hits(np.ones(6), 0, 1)[1] == pytest.approx(1 - 4 / 20)


def test_the_first_number_of_a_counter_is_no_departure():
    runs = [
        trace(f"r{n}", [Step(0, "a", "start", args={"n": n}), *usual(n)], "pass" if n > 1 else "fail")
        for n in range(60)
    ]
    assert not any("args.n" in why for run in locate(runs).runs for whys in run.evidence for why in whys)
