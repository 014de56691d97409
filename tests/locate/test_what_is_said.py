"""Each count that `locate` shows can be checked against the traces, in every front."""

import json
import re

import pytest

import labwarden as lw
from labwarden.locate.report import render_html


def uneven_tasks():
    """In 12 tasks, runs fail when they skip the look-up. Ten easy tasks never need it."""
    runs = [(f"hard{task}", n < 2, n >= 2) for task in range(12) for n in range(4)]
    runs += [(f"easy{task}", False, False) for task in range(10) for _ in range(4)]
    runs += [(f"hopeless{task}", True, True) for task in range(10) for _ in range(4)]
    rows = [
        {"run": f"r{n}", "task": task, "outcome": "fail" if failed else "pass", "agent": "clerk", "action": action}
        for n, (task, failed, looks) in enumerate(runs)
        for action in ("greet", *["look_up"] * looks, "close")
    ]
    return "\n".join(map(json.dumps, rows))


def no_outcomes():
    rows = [
        {"run": f"r{n}", "agent": "coder", "action": action, "error": "Timeout" if action == "fetch" else None}
        for n in range(3)
        for action in ("plan", "fetch", "report")
    ]
    return "\n".join(map(json.dumps, rows))


def test_a_rate_has_its_numerator_and_denominator_from_one_population(lab, write, cli):
    path = write("desk.jsonl", uneven_tasks())
    found = lab.locate(path)
    cause = found.suspects[0].to_json()
    assert (cause["action"], cause["condition"]) == ("look_up", {"field": "count", "op": "==", "value": 0})
    assert [cause[name] for name in ("failures", "failed", "passes", "passed")] == [24, 64, 0, 24]
    assert cause["overall"] == {"failures": 24, "failed": 64, "passes": 40, "passed": 64}
    printed = cli("locate", path).out
    for shown in (printed, render_html(found)):
        assert "0 of 24 passes, in the tasks that ever have that step" in shown
        assert ("40 of 64 passes" in shown, " 0 of 64" in shown) == (True, False)
    assert re.search(r"24/64 +0/24", printed)


def test_traces_with_no_outcomes_are_not_said_to_have_passed_or_failed(lab, write, cli):
    path = write("open.jsonl", no_outcomes())
    found = lab.locate(path)
    assert found.to_json()["unknown"] == 3
    for shown in (cli("locate", path).out, render_html(found)):
        assert ("Outcomes unknown" in shown, "3 of unknown outcome" in shown) == (True, True)


def test_a_label_is_withdrawn_by_its_author_and_then_decides_nothing(lab, write, cli):
    lab.import_traces(write("open.jsonl", no_outcomes()))
    trace = lab.imports()[0]["id"]
    lab.label(trace, step=1, reason="It timed out.")
    assert lab.locate("open").failed == 1
    with pytest.raises(lw.BadInput, match="Only its author"):
        lab.acting_as(lab.people.add("ada", ["view", "approve"])).label(trace, withdraw=True)
    assert "Withdrew your label of r0: fail at step 1" in cli("label", trace, "--withdraw").out
    assert (lab.labels(), lab.locate("open").failed, lab.verify().ok) == ([], 0, True)
    assert lab.label(trace, outcome="pass") == lab.labels()[0]
