"""Actions whose outcome is in question: doubt, time-outs and cancelling."""

import asyncio
import threading
import time

import pytest
from bodies import once
from waiting import until

import labwarden as lw


def test_an_irreversible_call_that_raises_is_in_doubt_until_a_person_settles_it(run_with):
    attempts = []

    @lw.tool(effect="irreversible", retry=3, cost={"lab_hours": 4})
    def dispense() -> int:
        attempts.append(1)
        if len(attempts) < 4:
            raise ConnectionError("no reply from the pump")
        return 5

    runs = [run_with(once(dispense), dispense) for _ in range(3)]
    lab = run_with.lab
    assert [(request.kind, request.tool) for request in lab.inbox()] == [("in-doubt", "dispense")] * 3
    assert (lab.resume(runs[0]).calls()[0]["status"], len(attempts)) == ("in-doubt", 3)
    assert lab.budget(runs[0])[0]["reserved"] == 4
    with pytest.raises(lw.BadInput, match="labwarden settle"):
        lab.approve(runs[0].waiting)
    with pytest.raises(lw.BadInput, match="does not fit"):
        lab.settle(runs[0].waiting[0], "done", "five")
    lab.settle(runs[0].waiting[0], "done", 4)
    lab.settle(runs[1].waiting[0], "failed", reason="the vial broke")
    lab.settle(runs[2].waiting[0], "retry")
    assert [lab.resume(run).result for run in runs] == [4, ("GivenUp", "the vial broke"), 5]
    assert len(attempts) == 4


def test_not_done_is_a_plain_failure_that_may_be_retried(run_with):
    @lw.tool(effect="irreversible", retry=lw.Retry(1, delay=0))
    def dispense():
        raise lw.NotDone("the door is open")

    run = run_with(once(dispense), dispense)
    assert (run.result, run.calls()[0]["attempts"]) == (("NotDone", "the door is open"), 2)


@pytest.mark.parametrize(
    ("answers", "outcome"),
    [
        ([lw.Done(7)], 7),
        ([lw.StillRunning(), lw.StillRunning, lw.Done(8)], 8),
        ([lw.NotDone], ("OSError", "lost")),
        ([None], None),
        ([], None),
    ],
)
def test_reconcile_settles_a_call_in_doubt_if_it_can(run_with, answers, outcome):
    answers = iter(answers)

    @lw.tool(effect="irreversible", reconcile=lambda: next(answers))
    def submit():
        raise OSError("lost")

    run = run_with(once(submit), submit)
    assert (run.status, run.result) == ("waiting" if outcome is None else "completed", outcome)


class Heater:
    def __init__(self, **options):
        self.events, self.release = [], threading.Event()

        @lw.tool(**options)
        def heat(attempt: int = 1) -> int:
            self.events.append(f"start {attempt}")
            if attempt == 1:
                self.release.wait(60)
            self.events.append(f"end {attempt}")
            return attempt

        @lw.tool(effect="sandboxed")
        async def let_go():
            await asyncio.sleep(0.1)
            self.release.set()

        self.heat, self.let_go = heat, let_go


@pytest.mark.parametrize("own_timeout", [True, False])
def test_a_retry_after_a_time_out_waits_for_the_first_calls_outcome(run_with, own_timeout):
    heater = Heater(effect="reversible", timeout=0.5) if own_timeout else Heater(effect="irreversible")

    async def body():
        try:
            return await asyncio.wait_for(heater.heat(1), None if own_timeout else 0.5)
        except (TimeoutError, lw.ToolFailed):
            return await asyncio.gather(heater.heat(2), heater.let_go())

    run = run_with(body, heater.heat, heater.let_go)
    assert heater.events == ["start 1", "end 1", "start 2", "end 2"]
    first = run._journal.notes["main/heat#0", "late"] if own_timeout else run._journal.results["main/heat#0"]
    assert first["result"] == 1


def test_an_irreversible_call_that_times_out_is_in_doubt_and_its_late_result_settles_it(run_with):
    heater = Heater(effect="irreversible", timeout=0.05, retry=3, reconcile=lambda: lw.NotDone)
    run = run_with(once(heater.heat), heater.heat)
    lab = run_with.lab
    assert [request.kind for request in lab.resume(run).requests] == ["in-doubt"]
    heater.release.set()
    until(lab.due)
    assert (lab.resume(run).result, heater.events, lab.inbox()) == (1, ["start 1", "end 1"], [])


def test_cancelling_reaches_sub_agents_and_requests_but_records_a_started_action(run_with):
    heater, computing = Heater(effect="irreversible"), threading.Event()

    @lw.tool(effect="sandboxed")
    async def compute():
        computing.set()
        lw.call().progress(0.25, "equilibrating")
        await asyncio.sleep(600)

    @lw.agent(role="operator")
    async def part(work):
        await work()
        await heater.heat(2)

    async def body():
        await asyncio.gather(part(heater.heat), part(compute), part(lambda: lw.ask("Go on?")))

    run = run_with(body, heater.heat, compute, start=True)
    lab = run_with.lab
    until(lambda: heater.events and run.waiting and any(c.get("fraction") for c in run.progress()["running"]))
    lab.cancel(run, "wrong sample")
    until(lambda: not lab.inbox())
    assert run.status == "running"
    heater.release.set()
    assert (run.wait().status, heater.events) == ("cancelled", ["start 1", "end 1"])
    assert {call["tool"]: call["status"] for call in run.calls()} == {"compute": "cancelled", "heat": "ok"}
    assert "wrong sample" in run.error


def test_a_waiting_run_is_cancelled_even_if_its_code_is_gone(lab, write):
    file = write(
        "gone.py", "import labwarden as lw\n@lw.tool\ndef act(): ...\n@lw.agent\nasync def main(): await act()"
    )
    run = lab.run(f"{file}:main")
    (request,) = run.waiting
    file.unlink()
    assert (lab.cancel(run).status, lab.inbox(), run.calls()[0]["status"]) == ("cancelled", [], "cancelled")
    with pytest.raises(lw.BadInput, match="withdrawn"):
        lab.approve(request)
    assert lab.resume(run).status == "cancelled"


def test_a_cancelled_run_still_wants_its_call_in_doubt_settled(run_with):
    @lw.tool(effect="irreversible", cost={"lab_hours": 4})
    def dispense():
        raise OSError("lost")

    run = run_with(once(dispense), dispense)
    lab = run_with.lab
    assert lab.cancel(run).status == "cancelled"
    lab.settle(run.waiting[0], "retry")
    lab.resume_all()
    assert (run.status, run.calls()[0]["status"], lab.budget()) == ("cancelled", "cancelled", [])


@pytest.mark.parametrize("code_now", ["syntax error", "import labwarden as lw\n@lw.agent\nasync def main(): pass"])
def test_a_call_in_doubt_can_be_settled_after_a_cancel_whatever_became_of_the_code(lab, write, code_now):
    tool = "@lw.tool(cost={'lab_hours': 4})\ndef act(): raise OSError('lost')"
    file = write("flow.py", f"import labwarden as lw\n{tool}\n@lw.agent\nasync def main(): await act()")
    run = lab.run(f"{file}:main")
    lab.approve(run.waiting)
    (request,) = lab.resume(run).waiting
    write("flow.py", code_now)
    assert (lab.cancel(run).status, run.waiting, run.calls()[0]["status"]) == ("cancelled", [request], "in-doubt")
    lab.settle(request, "done", 7)
    assert (lab.resume(run).status, run.calls()[0]["result"]) == ("cancelled", 7)
    assert [(row["spent"], row["reserved"]) for row in lab.budget()] == [(4, 0)]


def test_an_async_action_that_times_out_is_not_cut_in_half(run_with):
    events = []

    @lw.tool(effect="irreversible", timeout=0.01)
    async def valve():
        events.append("open")
        await asyncio.sleep(0.3)
        events.append("close")
        return "dosed"

    run = run_with(once(valve), valve)
    assert (events, run_with.lab.resume(run).result) == (["open", "close"], "dosed")


def test_a_reversible_call_that_only_finishes_late_is_not_retried(run_with):
    started = []

    @lw.tool(effect="reversible", timeout=0.01, retry=2)
    async def move():
        started.append(1)
        await asyncio.sleep(0.1)
        return "moved"

    assert (run_with(once(move), move).result, started) == ("moved", [1])


def test_an_approved_call_does_not_start_after_the_agents_own_time_out(lab):
    acted = []

    @lw.tool
    def act():
        acted.append(1)

    @lw.agent
    async def impatient():
        try:
            await asyncio.wait_for(act(), 1)
        except TimeoutError:
            return "gave up"

    run = lab.run(impatient)
    for request in run.waiting:
        lab.approve(request)
    deadline = run._journal.notes["impatient/timeout#0", "deadline"]["until"]
    until(lambda: time.time() > deadline)
    assert (lab.resume(run).result, acted) == ("gave up", [])
