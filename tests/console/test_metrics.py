import pytest
from scipy.stats import binomtest

import labwarden as lw
from labwarden.provenance.metrics.history import Asked, History, Task
from labwarden.provenance.metrics.measures import measure, share


def asked(at, decided=None, verdict="approve", kind="approval", outcome=None, by="Ada", **more):
    decisions = [] if decided is None else [{"at": decided, "by": by, "verdict": verdict, **more}]
    return Asked({"at": at, "type": kind}, decisions, False, decided, outcome)


def task(run, status, ended, failed_calls=0, parent=None):
    return Task(run, parent, status, ended, 10, failed_calls, {"usd": 6.0}, True)


def test_the_ledger_gives_the_metrics_and_the_command_prints_them(lab, start, cli, owner):
    start("sweep", count=6)
    reacting, picking = start("react", temperatures=[400, 410, 420]), start("pick")
    plain, edited, denied = reacting.requests
    lab.approve(plain)
    lab.approve(edited, edit={"temperature": 405})
    lab.deny(denied)
    lab.approve(picking.requests, pick=1)
    lab.resume_all()
    lab.cancel(start("inquire"))
    lab.rate(plain, 1)
    lab.rate(plain, 5)
    assert cli("rate", denied.id, 2, "--comment", "too hot").code == 0

    measured = cli("metrics", "--json").json
    counted = {name: (one["count"], one["of"]) for name, one in measured.items() if "of" in (one or ())}
    assert counted == {"task_success": (3, 4), "call_failures": (2, 10), "edits": (1, 4), "denials": (1, 4)}
    assert measured["cost_per_success"] == {"gpu_hours": 4, "lab_hours": 4}
    assert measured["calibration"]["brier"] == pytest.approx((0.8 - 1) ** 2)
    assert (measured["ratings"]["count"], measured["ratings"]["mean"]) == (2, 3.5)
    assert measured == owner.get("/api/metrics").json()
    assert "3 of 4 ended runs completed" in cli("metrics").out
    assert "3 of 4 ended runs completed" in owner.get("/metrics").text


def test_an_empty_lab_has_no_rates_and_is_not_made(lab, cli):
    assert cli("metrics", "--json").json["task_success"]["rate"] is None
    assert not lab.store.exists


def test_a_bad_rating_or_campaign_is_explained(lab, start):
    request = start("pick").requests[0]
    for score in (0, 6, True, 2.5):
        with pytest.raises(lw.BadInput, match="from 1 to 5"):
            lab.rate(request, score)
    with pytest.raises(lw.BadInput, match="Did you mean 'trials'"):
        lab.metrics("trails")


def test_what_a_grant_approved_interrupted_nobody(lab, start):
    start("react", temperatures=[400, 410])
    lab.grants.add("run_reactor", campaign="trials", calls=2, lasts="1 h", max_cost={"lab_hours": 8})
    measured = lab.metrics()
    assert (measured["interruptions"]["count"], measured["interruptions"]["by_grant"]) == (0, 2)
    assert measured["rubber_stamping"] == []


@pytest.mark.parametrize(("count", "of"), [(0, 5), (5, 5), (8, 10), (49, 210)])
def test_intervals_agree_with_scipy(count, of):
    found = share(count, of)
    assert (found["low"], found["high"]) == pytest.approx(binomtest(count, of).proportion_ci(method="wilson"), abs=1e-9)


def test_requests_that_wait_together_count_once():
    measured = measure(History(asked=[asked(0, 100), asked(10, 300), asked(1000, 1050), asked(1900)], now=2000))
    assert measured["waiting"] == {"count": 3, "median_s": 100, "longest_s": 290, "total_s": 450, "open": 1}
    assert measured["interruptions"]["count"] == 3


def test_hasty_approvals_are_a_sign_and_one_considered_batch_is_not():
    hasty = [asked(0, 600 + 2 * n, by="Hal") for n in range(25)]
    batch = [asked(0, 600 + 0.002 * n, by="Bea") for n in range(200)]
    careful = [asked(0, 60 * n, "deny" if n % 10 == 0 else "approve", by="Cy") for n in range(1, 40)]
    signs = {one["person"]: one["signs"] for one in measure(History(asked=hasty + batch + careful))["rubber_stamping"]}
    assert signs == {
        "Hal": ["24 of 25 approvals came within 5 s", "25 approvals in a row had no edit or denial"],
        "Bea": [],
        "Cy": [],
    }


def test_recovery_ends_at_the_first_fork_that_does_better():
    tasks = [
        task("a", "completed", 100, failed_calls=4),
        task("b", "completed", 200, failed_calls=4, parent="a"),
        task("c", "completed", 400, parent="b"),
        task("d", "completed", 900, parent="a"),
        task("e", "failed", 50),
    ]
    recovery = measure(History(tasks, [asked(0, 100, "done", "in-doubt")]))["recovery"]
    assert recovery == {"count": 2, "median_s": 200, "longest_s": 300, "unrecovered": 1}
