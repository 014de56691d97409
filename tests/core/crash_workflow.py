"""A mixed concurrent run, and a driver that kills it at one ledger write after another.

The world is the file `world.txt`, to which each world-changing call adds a line.
"""

import asyncio
import gc
import itertools
import json
import os
import signal
import sys
import time
from pathlib import Path

import labwarden as lw
from labwarden.ledger.sqlite import SqliteStore


def lines(name):
    return Path(name).read_text().splitlines() if Path(name).exists() else []


def append(name, line):
    with open(name, "a") as stream:
        print(line, file=stream)


@lw.tool(effect="read")
async def look(sample: int) -> int:
    await asyncio.sleep(0.002 * (3 - sample))
    return sample


@lw.tool(effect="sandboxed", cost={"cpu_hours": 1}, retry=lw.Retry(1, on=(OSError,), delay=0.001))
def simulate(sample: int) -> list[int]:
    if sample == 1 and lw.call().attempt == 1:
        raise OSError("a node failed")
    return [sample] * 1500


def was_heated(sample):
    return lw.Done(sample) if f"heat {sample}" in lines("world.txt") else lw.NotDone


@lw.tool(effect="reversible", reconcile=was_heated)
def heat(sample: int) -> int:
    append("world.txt", f"heat {sample}")
    return sample


@lw.tool(effect="irreversible", reconcile=lambda: lw.StillRunning("job") if "job" in lines("world.txt") else lw.NotDone)
def submit() -> str:
    if lw.call().handle is None:
        append("world.txt", "job")
        lw.call().save_handle("job")
    return "finished"


@lw.tool(effect="irreversible", cost={"lab_hours": 4})
async def cast(total: int) -> int:
    append("world.txt", "cast")
    return total


@lw.agent(role="operator")
async def evaluate(sample):
    lw.label(sample)
    return len(await simulate(await look(sample))) + await heat(sample)


@lw.agent(role="operator")
async def campaign():
    job = asyncio.ensure_future(submit())
    total = sum([await part for part in asyncio.as_completed([evaluate(sample) for sample in range(3)])])
    await asyncio.sleep(0.001)
    return [await asyncio.wait_for(cast(total), 3600), await lw.ask("Keep it?"), await job]


CONTRACT = {
    "version": 1,
    "budget": {"cpu_hours": 100, "lab_hours": 8},
    "agents": {"operator": {"tools": ["look", "simulate", "heat", "submit", "cast"]}},
    "tools": {"submit": {"approvals": 0}},
}


def finish():
    """Run or resume to the end, deciding as a person who can see the world would."""
    lab = lw.Lab(CONTRACT)

    def observer(record):
        if "seq" in record:
            append("durable.txt", json.dumps(record))

    run = lab.resume(lab.runs()[0], observer=observer) if lab.runs() else lab.run(campaign, observer=observer)
    while run.status == "waiting":
        for request in run.requests:
            if request.kind == "in-doubt":
                lab.settle(request, *(("done", request.args["total"]) if "cast" in lines("world.txt") else ("retry",)))
            else:
                lab.answer(request, "yes") if request.kind == "question" else lab.approve(request)
        lab.resume(run, observer=observer)
    return lab, run


def die_at(point):
    """Points count from 0: just before the first commit, just after it, just before the second, and so on."""
    query, points = SqliteStore.query, itertools.count()

    def fatal(self, sql, parameters=()):
        commits = sql == "COMMIT" or (sql.startswith("INSERT") and not self._connection.in_transaction)
        if commits and next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)
        rows = query(self, sql, parameters)
        if commits and next(points) == point:
            os.kill(os.getpid(), signal.SIGKILL)
        return rows

    SqliteStore.query = fatal


def in_child(work):
    """Forked, so that each of the many processes need not import everything again."""
    if (child := os.fork()) == 0:
        work()
        sys.stdout.flush()
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def report():
    durable = lines("durable.txt")
    lab, run = finish()
    stored = [json.dumps(record.data) for record in lab._store.read(run.id)]
    found = {"result": run.result, "error": run.error or lab.verify().error, "world": sorted(lines("world.txt"))}
    found |= {"lost": [line for line in durable if line not in stored], "runs": len(lab.runs())}
    print(json.dumps({**found, "reserved": sum(row["reserved"] for row in lab.budget())}))


def main():
    home = Path(f"warm-{time.time_ns()}").absolute()
    home.mkdir()
    os.chdir(home)
    finish()[0].close()
    gc.freeze()  # or each collection in a fork would copy every page
    for point in itertools.count():
        (home / str(point)).mkdir()
        os.chdir(home / str(point))
        if in_child(lambda point=point: (die_at(point), finish())) != -signal.SIGKILL:
            return
        assert in_child(report) == 0


if __name__ == "__main__":
    main()
