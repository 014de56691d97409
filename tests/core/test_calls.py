"""How a call ends: failures, retries, time-outs, doubt and cancelling."""

import asyncio
import math
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from waiting import until

import labwarden as lw


@pytest.fixture
def run_with(make_lab):
    """Runs an agent that may call these tools with no approval."""

    def run_with(body, *tools, start=False):
        names = [tool.name for tool in tools]
        rules = {name: {"approvals": 0} for name in names}
        run_with.lab = lab = make_lab(f"agents: {{operator: {{tools: {names}}}}}\ntools: {rules}")
        return (lab.start if start else lab.run)(lw.agent(role="operator", name="main")(body))

    return run_with


def once(tool):
    async def body():
        try:
            return await tool()
        except lw.ToolFailed as failure:
            return failure.kind, failure.message

    return body


def test_a_failure_has_the_same_kind_and_message_on_replay(lab):
    seen = []

    @lw.tool(effect="sandboxed")
    def diverges():
        raise ArithmeticError("SCF did not converge")

    @lw.agent
    async def tries():
        seen.append(await once(diverges)())
        await lw.ask("Go on?")

    run = lab.resume(lab.run(tries))
    assert seen == [("ArithmeticError", "SCF did not converge")] * 2
    assert (run.calls()[0]["return_code"], run.counts()) == (1, {"calls": 1, "failed_calls": 1})
    assert "test_calls.py:" in run.calls()[0]["error"]


@pytest.mark.parametrize(
    ("result", "kind"),
    [({"yield": 2}, "CheckFailed"), ({"yield": math.nan}, "CheckFailed"), ({}, "CheckFailed"), ("text", "BadResult")],
)
def test_a_result_that_fails_its_check_or_schema_is_kept_and_raises(run_with, result, kind):
    @lw.tool(effect="irreversible", retry=2, check=lambda r: 0 <= r["yield"] <= 1)
    def react() -> dict:
        return result

    run = run_with(once(react), react)
    assert (run.result[0], run.calls()[0]["attempts"]) == (kind, 1)
    assert run.calls()[0]["outputs_digest"]


def test_a_result_that_cannot_be_encoded_is_still_recorded_as_having_happened(run_with):
    @lw.tool(effect="irreversible", retry=2, cost={"lab_hours": 1})
    def react():
        return threading.Lock()

    run = run_with(once(react), react)
    assert run.result[0] == "Unencodable"
    assert "happened" in run.result[1]
    assert (run.calls()[0]["attempts"], run.calls()[0]["cost"]) == (1, {"lab_hours": 1})


def test_retries_go_by_error_kind_and_each_attempt_is_recorded_and_charged(run_with):
    errors, keys = [ConnectionError("reset"), ConnectionResetError("again"), ValueError("bad deck"), None], []

    @lw.tool(effect="sandboxed", cost={"gpu_hours": 2}, retry=lw.Retry(5, on=(ConnectionError,), delay=0.001))
    def flaky():
        keys.append(lw.call().key)
        raise errors[lw.call().attempt - 1]

    run = run_with(once(flaky), flaky)
    assert (run.result, len(keys), len(set(keys))) == (("ValueError", "bad deck"), 3, 1)
    assert (run.calls()[0]["attempts"], run_with.lab.budget()[0]["spent"]) == (3, 6)


def test_retries_are_bounded(run_with):
    @lw.tool(effect="read", retry=2)
    async def down():
        raise OSError("down")

    assert run_with(once(down), down).calls()[0]["attempts"] == 3


def test_a_failed_call_settles_its_true_cost(run_with):
    @lw.tool(effect="sandboxed", cost={"gpu_hours": 6})
    def dies():
        lw.call().charge({"gpu_hours": 0.5})
        raise MemoryError

    run_with(once(dies), dies)
    assert [(row["spent"], row["reserved"]) for row in run_with.lab.budget()] == [(0.5, 0)]


@pytest.mark.parametrize("threaded", [True, False])
def test_a_computation_that_times_out_fails_and_is_told_to_stop(run_with, threaded):
    stopped = threading.Event()

    def blocking():
        lw.call().on_cancel(stopped.set)
        stopped.wait(60)

    async def awaiting():
        lw.call().on_cancel(stopped.set)
        await asyncio.sleep(60)

    slow = lw.tool(blocking if threaded else awaiting, effect="sandboxed", timeout="50 ms")
    assert run_with(once(slow), slow).result[0] == "Timeout"
    assert stopped.wait(60)


def test_a_tool_cannot_change_the_agents_objects_nor_the_agent_the_tools(run_with):
    @lw.tool(effect="sandboxed", executor=ThreadPoolExecutor(1))
    def consume(items: list):
        items.append(lw.call().path)
        return items

    async def body():
        items = [1]
        pending = consume(items)
        items.append(2)
        return await pending, items

    assert run_with(body, consume).result == ([1, "main/consume#0"], [1, 2])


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
    first = run.journal.notes["main/heat#0", "late"] if own_timeout else run.journal.results["main/heat#0"]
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


def test_one_owner_at_a_time(run_with):
    async def body():
        return await lw.ask("Go on?")

    run = run_with(body, start=True)
    until(lambda: run.waiting)
    with pytest.raises(lw.Error, match="live in another process"):
        run_with.lab.resume(run)
    run_with.lab.answer(run.waiting[0], 42)
    assert (run_with.lab.resume_all(), run.wait().result) == ([], 42)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"effect": "sandbox"}, "sandboxed"), ({"costs": {}}, "'cost'"), ({"cost": {"usd": -1}}, "zero or more")],
)
def test_a_mistake_in_a_tools_options_shows_when_it_is_defined(options, cause):
    with pytest.raises(lw.BadInput, match=cause):
        lw.tool(lambda: None, name="tool", **options)


def test_when_the_agent_fails_started_computations_finish_and_nothing_else_starts(run_with):
    @lw.tool(effect="sandboxed")
    async def compute(sample: int):
        await asyncio.sleep(0.05 * sample)
        return 1 / sample

    async def two_stages(sample):
        await compute(sample)
        await compute(sample + 10)

    async def body():
        await asyncio.gather(*map(two_stages, range(3)))

    run = run_with(body, compute)
    assert (run.status, [call["status"] for call in run.calls()]) == ("failed", ["failed", "ok", "ok"])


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


def test_an_approval_does_not_cover_a_file_that_changed_after_it(lab, write):
    @lw.tool
    def synthesize(recipe: lw.File):
        return recipe.read_text()

    @lw.agent
    async def makes(recipe: lw.File):
        return await synthesize(recipe)

    run = lab.run(makes, {"recipe": write("recipe.txt", "400 K")})
    lab.approve(run.waiting)
    write("recipe.txt", "900 K")
    assert (lab.resume(run).status, run.calls()[0]["error_kind"]) == ("failed", "file")


def test_an_error_that_cannot_describe_itself_is_still_a_failure(run_with):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    @lw.tool(effect="sandboxed")
    def fails():
        raise Mute

    assert run_with(once(fails), fails).result == ("Mute", "")


def test_a_run_resumes_after_overwriting_and_removing_a_file_that_it_passed_by_path(lab, tmp_path):
    @lw.tool(effect="sandboxed")
    def prepare(text: str | None):
        (tmp_path / "POSCAR").write_text(text) if text else (tmp_path / "POSCAR").unlink()

    @lw.tool(effect="sandboxed")
    def parse(file: lw.File):
        return file.read_text()

    @lw.agent
    async def loops():
        read = [await prepare(text) or await parse("POSCAR") for text in ("fcc", "bcc")]
        await prepare(None)
        return [*read, await lw.ask("Go on?")]

    run = lab.run(loops)
    lab.answer(run.waiting[0], "yes")
    assert lab.resume(run).result == ["fcc", "bcc", "yes"]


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
    deadline = run.journal.notes["impatient/timeout#0", "deadline"]["until"]
    until(lambda: time.time() > deadline)
    assert (lab.resume(run).result, acted) == ("gave up", [])


def test_tools_from_one_factory_have_different_versions():
    def make(potential):
        return lw.tool(lambda: potential, name="energy")

    assert make("eam").version == make("eam").version != make("meam").version


def test_a_charge_with_no_estimate_raises_an_alarm(make_lab):
    @lw.tool(effect="sandboxed")
    def job():
        lw.call().charge(gpu_hours=4)

    @lw.agent
    async def batch():
        await asyncio.gather(job(), job())

    lab = make_lab("budget: {gpu_hours: 5}\nagents: {batch: {tools: [job]}}")
    lab.run(batch)
    assert ["no estimate" in notice["text"] for notice in lab.notices()] == [True]


def test_calls_made_together_start_in_the_order_that_they_were_made(run_with):
    started = []

    @lw.tool(effect="reversible")
    async def move(number: int):
        started.append(number)

    async def body():
        await asyncio.gather(*map(move, range(5)))

    run_with(body, move)
    assert started == [0, 1, 2, 3, 4]
