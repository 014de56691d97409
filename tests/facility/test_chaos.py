"""Three workers are killed and frozen, and their database crashes. LABWARDEN_TEST_RUNS=1000 is the full size."""

import collections
import os
import random
import signal

from fleet import Fleet
from waiting import until

import labwarden as lw

RUNS = int(os.environ.get("LABWARDEN_TEST_RUNS", 80))
BUDGET = RUNS * 9 // 10
FAULTS = ["kill", "freeze", "restart"] * max(RUNS // 200, 1)

FLOW = """
    import asyncio, os, time
    import labwarden as lw

    @lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
    async def simulate(sample: int) -> int:
        await asyncio.sleep(0.1)
        return sample

    @lw.tool(effect="irreversible", cost={"lab_hours": 1})
    def synthesize(sample: int) -> int:
        with open("acting", "a") as stream:
            stream.write(f"{os.getpid()}\\n")
        time.sleep(0.1)
        with open("world", "a") as stream:
            stream.write(f"{sample}\\n")
        time.sleep(0.1)
        return sample

    @lw.agent(role="operator")
    async def flow(sample: int) -> int | str:
        await simulate(sample)
        if sample % 10 == 0:
            await lw.ask("Go on?")
        try:
            return await synthesize(sample)
        except lw.Refused as refusal:
            return refusal.code
"""
CONTRACT = f"""
    version: 1
    budget: {{lab_hours: {BUDGET}}}
    agents: {{operator: {{autonomy: auto, tools: [simulate, synthesize]}}}}
    tools: {{synthesize: {{approvals: 0}}}}
"""
OPTIONS = ("flow.py", "--concurrency", 4, "--patience", "2s")


def test_no_action_happens_twice_and_no_budget_is_passed_whatever_fails(own_server, write, tmp_path, lines):
    write("flow.py", FLOW)
    fleet = Fleet(own_server.url(), tmp_path)
    with lw.Lab(write("contract.yaml", CONTRACT), fleet.store) as lab:
        try:
            runs = [lab.run("flow.py:flow", {"sample": n}, campaign="chaos", detach=True) for n in range(RUNS)]
            wreak_havoc(lab, fleet, own_server, lines)
            until(lambda: is_quiet(lab), 600)
            fleet.close()  # so that none can still be acting when a person looks at the world
            doubts = lab.inbox()
            assert len(lines("world")) == len(set(lines("world"))) <= BUDGET

            for request in doubts:
                happened = str(request.args["sample"]) in lines("world")
                lab.settle(request, *(("done", request.args["sample"]) if happened else ("retry",)))
            fleet.start(*OPTIONS)
            until(lambda: is_quiet(lab) and all(run.status == "completed" for run in runs), 600)
        finally:
            fleet.close()

        made = sorted(run.result for run in runs if run.result != "budget")
        assert sorted(map(int, lines("world"))) == made and len(made) == BUDGET
        (budget,) = [row for row in lab.budget("chaos") if row["unit"] == "lab_hours"]
        assert (budget["spent"], budget["reserved"]) == (BUDGET, 0)
        report = lab.verify()
        assert report.ok
    events = collections.Counter(event["event"] for worker in fleet.workers for event in worker.events())
    print(f"{RUNS} runs, {len(FAULTS)} faults, {len(doubts)} in doubt, {report.records} records verified")
    print({name: events[name] for name in ("taking over", "run lost", "run stuck")})


def answer_questions(lab):
    for request in lab.inbox():
        if request.kind == "question":
            lab.answer(request, "yes")


def wreak_havoc(lab, fleet, server, lines):
    """Faults are spread over the work, and each hits the worker that began an action last."""
    workers, chance = fleet.ready(3, *OPTIONS), random.Random(9)
    for number, fault in enumerate(FAULTS):
        goal = int(BUDGET * 0.8 * (number + chance.random()) / len(FAULTS))
        until(lambda goal=goal: answer_questions(lab) or len(lines("acting")) > goal, 600)
        victim = next((worker for worker in workers if str(worker.pid) == lines("acting")[-1]), workers[0])
        if fault == "kill":
            victim.kill()
            workers[workers.index(victim)] = fleet.start(*OPTIONS)
        elif fault == "freeze":
            presence = f"worker-{victim.ready().events()[0]['worker']}"
            victim.signal(signal.SIGSTOP)
            until(lambda presence=presence: not lab._store.is_locked(presence))
            taken = len(lines("acting"))
            until(lambda taken=taken: len(lines("acting")) > taken + 4 or is_quiet(lab), 600)
            victim.signal(signal.SIGCONT)
        else:
            for worker in workers:
                worker.ready()
            server.stop()
            server.start()


def is_quiet(lab):
    """No run is under way or could be, short of a person settling a call in doubt."""
    answer_questions(lab)
    with lab._store.transaction():
        unfinished = lab._store.query("SELECT id, status FROM runs WHERE status <> 'completed'")
        if any(status == "running" for _, status in unfinished):
            return False
        due, left = {run.id for run in lab.due()}, [lab.get(name) for name, _ in unfinished]
        return all(is_in_doubt(run, due) or is_queued(run) for run in left)


def is_in_doubt(run, due):
    return [request.kind for request in run.requests] == ["in-doubt"] and run.id not in due and not run.live


def is_queued(run):
    return "reserved the rest of the lab_hours budget" in " ".join(run.to_json()["why"])
