"""How a call ends: failures, checks, retries and costs."""

import asyncio
import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from bodies import once
from waiting import until

import labwarden as lw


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
    assert (run.calls()[0]["return_code"], run.summary()["failed_calls"]) == (1, 1)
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
    assert "recipe.txt has changed since it was approved" in lab.resume(run).requests[0].why[0]
    lab.approve(run.waiting)
    write("recipe.txt", "").unlink()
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
