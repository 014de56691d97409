import asyncio
import contextlib
import gc
import random
import socket
import subprocess
import threading
from asyncio import as_completed

import pytest
from waiting import until

import labwarden as lw


def resume_with(lab, run, answer="yes"):
    lab.answer(run.waiting[0], answer)
    return lab.resume(run)


def test_a_job_is_submitted_once_through_two_answers_and_every_resume(make_lab):
    submitted = []

    @lw.tool(effect="irreversible")
    def submit(name: str) -> str:
        submitted.append(name)
        return "job-1"

    @lw.agent(role="operator")
    async def step():
        return [await submit("relax"), await lw.ask("Which k-points?"), await lw.ask("Which functional?")]

    contract = "agents: {operator: {tools: [submit]}}\ntools: {submit: {approvals: 0}}"
    run = make_lab(contract).run(step)
    for answer in ("4x4x4", "PBE"):
        assert make_lab().resume(run.id).status == "waiting"
        run = resume_with(make_lab(), run, answer)
    assert (run.status, run.result, submitted) == ("completed", ["job-1", "4x4x4", "PBE"], ["relax"])


def test_paths_count_each_name_within_its_agent_when_the_call_is_made(lab):
    @lw.tool(effect="read")
    async def simulate(x: int):
        return x

    @lw.agent
    async def evaluate(x):
        lw.label(f"Ni{x}Al")
        first, second = simulate(x), simulate(x + 10)
        return await second, await first

    @lw.agent
    async def screen():
        return await asyncio.gather(evaluate(1), evaluate(2))

    calls = {call["path"]: (call["args"]["x"], call["agent"], call["label"]) for call in lab.run(screen).calls()}
    assert calls["screen/evaluate#1/simulate#0"] == (2, "evaluate", "Ni2Al")
    assert calls["screen/evaluate#0/simulate#1"] == (11, "evaluate", "Ni1Al")


def test_one_waiting_candidate_holds_up_none_of_the_other_199(lab):
    @lw.tool(effect="sandboxed")
    async def stage(candidate: int, number: int):
        return number

    @lw.agent
    async def evaluate(candidate):
        await stage(candidate, 1)
        if candidate == 7:
            await lw.ask("Is this structure plausible?")
        await asyncio.sleep(0.01)
        return await stage(candidate, 2) + await stage(candidate, 3)

    @lw.agent
    async def screen():
        return sum(await asyncio.gather(*map(evaluate, range(200))))

    run = lab.run(screen)
    assert (run.status, len(run.calls())) == ("waiting", 199 * 3 + 1)
    assert resume_with(lab, run).result == 1000


@pytest.mark.parametrize("seed", range(25))
def test_any_schedule_replays_as_it_ran(lab, seed):
    """Tools finish in a random order. What the agents saw, in order, is the same on each replay."""
    chance, histories, executed = random.Random(seed), [], []

    @lw.tool(effect="sandboxed")
    async def quick(name: str):
        executed.append(name)
        await asyncio.sleep(chance.random() * 0.006)
        if chance.random() < 0.2:
            raise OSError(name)
        return [name, chance.random()]

    @lw.tool(effect="read")
    def threaded(name: str):
        executed.append(name)
        threading.Event().wait(chance.random() * 0.006)
        return [name, chance.random()]

    async def probe(name):
        try:
            histories[-1].append(await (quick if len(name) % 2 else threaded)(name))
        except lw.ToolFailed as failure:
            histories[-1].append(str(failure))
        return name

    @lw.agent
    async def branch(name, shapes):
        if not shapes:
            return await probe(name)
        parts = [branch(f"{name}.{n}", shapes[1:]) if n else probe(f"{name}p") for n in range(3)]
        match shapes[0]:
            case "gather":
                return await asyncio.gather(*parts)
            case "as_completed":
                return [await part for part in as_completed(parts)]
            case "group":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(part) for part in parts]
                return [task.result() for task in tasks]
            case "first":
                done, pending = await asyncio.wait(map(asyncio.ensure_future, parts), return_when="FIRST_COMPLETED")
                for task in pending:
                    task.cancel()
                return done.pop().result()
            case "wait_for":
                limited = (asyncio.wait_for(part, 0.004) for part in parts)
                return [repr(one) for one in await asyncio.gather(*limited, return_exceptions=True)]
        queue = asyncio.Queue()

        async def produce(part):
            await asyncio.sleep(0.001)
            await queue.put(await part)

        producers = [asyncio.create_task(produce(part)) for part in parts]
        return [await queue.get() for _ in producers]

    @lw.agent
    async def root(shapes: list[str]):
        histories.append([])
        histories[-1].append(await branch("r", shapes))
        histories[-1].append([lw.random().random(), await lw.now(), asyncio.get_running_loop().time()])
        await lw.ask("Go on?")

    shapes = chance.choices(["gather", "as_completed", "group", "first", "wait_for", "queue"], k=3)
    run = lab.run(root, {"shapes": shapes})
    assert lab.resume(run).status == "waiting", run.error
    assert resume_with(lab, run).status == "completed"
    assert histories[0] == histories[1] == histories[2]
    assert len(executed) == len(set(executed)) > 0


def test_a_time_out_keeps_its_deadline_while_the_run_is_unloaded(lab):
    @lw.agent
    async def patient():
        try:
            return await asyncio.wait_for(lw.ask("Still there?"), 1.5)
        except TimeoutError:
            return "nobody came"

    unanswered, in_time = lab.run(patient), lab.run(patient)
    answered = [lab.answer(request, "yes") for request in in_time.waiting]
    until(lambda: unanswered.id in [run.id for run in lab.due()] or unanswered.status == "completed")
    assert lab.resume(unanswered).result == "nobody came"
    assert [request.state for request in lab.inbox(unanswered, everything=True)] == ["withdrawn"]
    deadline = in_time._journal.notes["patient/timeout#0", "deadline"]["until"]
    until(lambda: lab._store.tell({"kind": "tick"}).data["at"] > deadline)
    decided = lab._access.chain().decisions(answered[0].id)[0].data["at"] if answered else deadline + 1
    assert lab.resume(in_time).result == ("yes" if decided < deadline else "nobody came")


def test_a_finally_block_calls_its_tool_once_when_the_run_gets_there_and_in_no_other_run(lab):
    closed = []

    @lw.tool(effect="sandboxed")
    def close_valve(owner: str):
        closed.append((owner, lw.call().run))

    @lw.agent
    async def guarded(owner):
        try:
            async with asyncio.timeout(3600), asyncio.TaskGroup() as group:
                group.create_task(lw.ask("Go on?"))
        finally:
            await close_valve(owner)

    @lw.agent
    async def outer(owner: str):
        await asyncio.gather(guarded(owner))

    @lw.agent
    async def bystander():
        gc.collect()
        await asyncio.sleep(0.01)

    run = lab.run(outer, {"owner": "first"})
    assert lab.resume(run).status == "waiting"
    assert (lab.run(bystander).calls(), closed) == ([], [])
    assert resume_with(lab, run).status == "completed"
    gc.collect()
    assert closed == [("first", run.id)]


def test_a_waiting_run_is_only_rows(lab):
    alive = []

    class Marker:
        def __init__(self):
            alive.append(1)

        def __del__(self):
            alive.pop()

    @lw.agent
    async def waits():
        marker = Marker()
        await lw.ask("Go on?")
        return bool(marker)

    run = lab.run(waits)
    assert (run.status, run.live, alive) == ("waiting", False, [])


WORKFLOW = """
import labwarden as lw

@lw.tool(effect="sandboxed")
def simulate(temperature: float{more}) -> float:
    return temperature * {factor}

@lw.agent
async def screen():
    {first}
    return [first, await lw.ask("Go on?"), await simulate(1)]
"""


def workflow(write, factor=2, first="first = await simulate(400)", more=""):
    return f"{write('flow.py', WORKFLOW.format(factor=factor, first=first, more=more))}:screen"


def test_unrelated_edits_resume(lab, write):
    run = lab.run(workflow(write))
    workflow(write, factor=3, more=", steps: int = 5", first="lw.reason('why not'); first = await simulate(400.0)")
    assert resume_with(lab, run).result == [800, "yes", 3]


@pytest.mark.parametrize(
    ("edit", "now"),
    [
        ("first = await simulate(450)", "simulate(temperature=450.0)"),
        ("first = await lw.now()", "now()"),
        ("return 1", "the agent returns"),
        ("first = 1 / 0", "ZeroDivisionError"),
    ],
)
def test_a_real_mismatch_stops_with_both_sides_shown_until_the_code_is_restored(lab, write, edit, now):
    run = lab.run(workflow(write))
    workflow(write, first=edit)
    assert resume_with(lab, run).status == "diverged"
    assert all(part in run.error for part in ("screen/simulate#0", "simulate(temperature=400.0)", now, "fork"))
    assert len(run.calls()) == 1
    workflow(write)
    assert lab.resume(run).result == [800, "yes", 2]


@pytest.mark.parametrize("attempt", ["socket", "stream", "subprocess", "async subprocess"])
def test_agent_code_cannot_reach_outside_but_its_tools_can(lab, attempt):
    server = socket.create_server(("127.0.0.1", 0))

    @lw.tool(effect="read")
    def reach():
        socket.create_connection(server.getsockname()).close()
        return subprocess.run(["true"]).returncode

    @lw.agent
    async def careless():
        await reach()
        match attempt:
            case "socket":
                socket.create_connection(server.getsockname())
            case "stream":
                await asyncio.open_connection(*server.getsockname())
            case "subprocess":
                subprocess.run(["true"])
            case _:
                await asyncio.create_subprocess_exec("true")

    with server:
        run = lab.run(careless)
    assert (run.status, run.calls()[0]["result"]) == ("failed", 0)
    assert "@lw.tool" in run.error


def test_agents_that_wait_for_each_other_fail_instead_of_hanging(lab):
    @lw.agent
    async def stuck():
        await asyncio.Queue().get()

    assert "Deadlock" in lab.run(stuck).error


def test_an_agent_may_poll_with_bare_yields(lab):
    @lw.tool(effect="read")
    async def look():
        await asyncio.sleep(0.01)
        return 1

    @lw.agent
    async def polls():
        for _ in range(3000):
            await asyncio.sleep(0)
        task = asyncio.ensure_future(look())
        while not task.done():
            await asyncio.sleep(0)
        return task.result()

    assert lab.run(polls).result == 1


def test_a_tool_outside_an_agent_says_what_to_do():
    @lw.tool(effect="read")
    def look():
        return 1

    with pytest.raises(lw.Error, match=r"lab\.run"):
        look()
    assert look.function() == 1


def test_a_notebook_can_run_start_watch_approve_and_resume(lab):
    @lw.tool
    def act(amount: float) -> dict:
        return {"done": amount}

    @lw.agent
    async def acts():
        return await act(2)

    async def cell():
        blocking, awaited, background = lab.run(acts), await lab.arun(acts), lab.start(acts)
        until(lambda: background.waiting)
        lab.approve(lab.inbox())
        assert list(background.watch(every=0.01))[-1]["status"] == "completed"
        return lab.resume(blocking), await lab.aresume(awaited), background

    runs = asyncio.run(cell())
    assert [run.result for run in runs] == [{"done": 2}] * 3
    table = runs[0].to_dataframe()
    assert table.loc[0, ["tool", "args.amount", "result.done", "status"]].tolist() == ["act", 2, 2, "ok"]


@pytest.mark.sqlite_only
def test_a_history_that_doubles_takes_about_twice_the_storage(lab):
    @lw.tool(effect="sandboxed")
    async def reply(history: list[dict]) -> dict:
        return {"role": "assistant", "content": f"{lw.call().run} {len(history)} " * 40}

    @lw.agent
    async def talk(turns: int):
        history = []
        for _ in range(turns):
            history.append(await reply(history))
        return history

    def stored():
        return sum(lab._store.query(f"SELECT TOTAL(LENGTH(body)) FROM {table}")[0][0] for table in ("records", "blobs"))

    lab.run(talk, {"turns": 0})
    sizes = [stored()]
    for turns in (100, 200):
        run = lab.run(talk, {"turns": turns})
        sizes.append(stored())
    assert 1.8 < (sizes[2] - sizes[1]) / (sizes[1] - sizes[0]) < 2.2
    assert run.calls()[-1]["args"]["history"] == run.result[:-1]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # Python reports such an agent
def test_an_agent_that_swallows_everything_still_leaves_memory_and_acts_once(lab):
    acted = []

    @lw.tool
    def act():
        acted.append(1)

    @lw.agent
    async def stubborn():
        while True:
            with contextlib.suppress(BaseException):
                return await act()

    run = lab.run(stubborn)
    lab.approve(run.waiting)
    gc.collect()
    assert (lab.resume(run).status, acted) == ("completed", [1])


def test_an_exit_in_a_sub_agent_fails_the_run_and_not_the_process(lab):
    @lw.agent
    async def quits():
        raise SystemExit(0)

    @lw.agent
    async def outer():
        await asyncio.gather(quits())

    assert "SystemExit" in lab.run(outer).error


def test_a_semaphore_that_outlives_the_run_serves_its_resume(lab):
    places = asyncio.Semaphore(2)

    async def limited(number):
        async with places:
            return await lw.ask(f"Sample {number}?")

    @lw.agent
    async def asks():
        return await asyncio.gather(*map(limited, range(4)))

    run = lab.run(asks)
    for answer in range(4):
        assert len(run.waiting) == min(2, 4 - answer), run.error
        resume_with(lab, run, answer)
    assert run.result == [0, 1, 2, 3]


def test_watch_ends_on_the_last_status_of_a_run_that_ends_while_it_looks(lab, monkeypatch):
    @lw.agent
    async def asks():
        return await lw.ask("Which?")

    run, read = lab.start(asks), lw.Run.to_json
    until(lambda: run.waiting)

    def read_and_then_let_it_end(self):
        found = read(self)
        if waiting := run.waiting:
            lab.answer(waiting[0], "this")
            run.wait()
        return found

    monkeypatch.setattr(lw.Run, "to_json", read_and_then_let_it_end)
    assert list(run.watch(every=0.01))[-1]["status"] == "completed"
