"""Workers on a PostgreSQL server of their own, with fsync on: waking, takeover, idle cost and scaling."""

import contextlib
import os
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import postgres_server
import psutil
from fleet import Fleet
from waiting import until

import labwarden as lw
from labwarden.ledger import index
from labwarden.ledger.records import next_record

FLOW = """
import asyncio, os, time
import labwarden as lw

def note(name):
    with open(f"{name}.began", "a") as stream:
        stream.write(f"{time.time()} {os.getpid()}\\n")

@lw.tool(effect="irreversible")
def act(name: str) -> None:
    note(name)

@lw.tool(effect="sandboxed")
async def wait_on_io(name: str, seconds: float) -> None:
    note(name)
    await asyncio.sleep(seconds)

@lw.agent
async def ask_first(name: str) -> None:
    await act(name)

@lw.agent
async def fetch(name: str, seconds: float) -> None:
    await wait_on_io(name, seconds)
"""
PATIENCE = 3


def beginnings(name, count=1):
    """When the call began, and in which process, once it has begun so many times."""
    path = Path(f"{name}.began")
    until(lambda: path.exists() and path.read_text().count("\n") >= count)
    moment, pid = path.read_text().splitlines()[count - 1].split()
    return float(moment), int(pid)


def verdict(met):
    return "met" if met else "MISSED"


def throughput(lab, name, runs):
    """Runs a second, from the first one queued to the last end. Each waits half a second on I/O."""
    lab.run("flow.py:fetch", {"name": f"warm-{name}", "seconds": 0}, detach=True)
    beginnings(f"warm-{name}")
    time.sleep(1)  # a worker that has just started joins the queue within a second
    started = time.time()
    batch = [lab.run("flow.py:fetch", {"name": name, "seconds": 0.5}, detach=True) for _ in range(runs)]
    for run in batch:
        until(lambda run=run: run.status == "completed")
    return runs / (max(lab._store.head(run.id).data["at"] for run in batch) - started)


def waking(lab, trials=21):
    """From before `approve` is called to the first line of the approved tool."""
    delays = []
    for number in range(trials):
        run = lab.run("flow.py:ask_first", {"name": f"wake-{number}"})
        (request,) = run.waiting
        time.sleep(0.1)
        decided = time.time()
        lab.approve(request)
        delays.append(beginnings(f"wake-{number}")[0] - decided)
    median = statistics.median(delays) * 1000
    print(f"a decision wakes its run: median {median:.0f} ms, worst {max(delays) * 1000:.0f} ms of {trials}", end="")
    print(f" (target: 250 ms at the median): {verdict(median <= 250)}")


def takeover(lab, fleet, name, fault):
    """From the signal to the first line of the same call on another worker."""
    run = lab.run("flow.py:fetch", {"name": name, "seconds": 600}, detach=True)
    victim = next(worker for worker in fleet.workers if worker.pid == beginnings(name)[1])
    hit = time.time()
    victim.signal(fault)
    delay = beginnings(name, 2)[0] - hit
    victim.kill()
    lab.cancel(run)
    print(f"takeover from a {name} worker: {delay:.2f} s (target: 5 s): {verdict(delay <= 5)}")


def fill_with_waiting_runs(lab, count):
    """One run is made for real. The rest are its records, signed again under other ids."""
    model, store = lab.run("flow.py:ask_first", {"name": "never"}), lab._store
    records, (request,) = store.read(model.id), model.waiting
    with store.transaction():
        for number in range(count - 1):
            chain, copies = f"{number:010x}", []
            for record in records:
                fields = {**record.data, **({"id": f"{number:012x}"} if record.data.get("id") == request else {})}
                copies.append(next_record(chain, copies[-1] if copies else None, record.kind, fields, store.signer))
            store.insert_all(copies)
    index.rebuild(store)
    assert store.query("SELECT COUNT(*) FROM runs WHERE status = 'waiting'") == [(count,)]


def idling(open_lab, count=10_000, seconds=6):
    (_, empty), (lab, full) = open_lab(), open_lab()
    fill_with_waiting_runs(lab, count)
    workers = [psutil.Process(worker.ready().pid) for worker in [fleet.start("flow.py") for fleet in (empty, full)]]
    time.sleep(2)
    before = [sum(worker.cpu_times()[:2]) for worker in workers]
    time.sleep(seconds)
    shares = [(sum(one.cpu_times()[:2]) - start) / seconds * 100 for one, start in zip(workers, before, strict=True)]
    threads = [worker.num_threads() for worker in workers]
    print(
        f"{count:,} waiting runs: {shares[1]:.1f}% of a core and {threads[1]} threads, against {shares[0]:.1f}% and "
        f"{threads[0]} when empty (target: under 2% more, no more threads): "
        f"{verdict(shares[1] - shares[0] < 2 and threads[1] <= threads[0])}"
    )


def main():
    if not postgres_server.programs():
        return print(f"Skipped: {postgres_server.MISSING}.")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.ExitStack() as stack:
        os.environ["LABWARDEN_HOME"] = folder
        Path("flow.py").write_text(FLOW)
        server = stack.enter_context(contextlib.closing(postgres_server.Postgres(durable=True)))

        def open_lab():
            fleet = Fleet(server.url(), tempfile.mkdtemp(dir=folder))
            return stack.enter_context(lw.Lab(store=fleet.store)), stack.enter_context(contextlib.closing(fleet))

        lab, fleet = open_lab()
        options = ("flow.py", "--concurrency", 4, "--patience", PATIENCE)
        fleet.ready(1, *options)
        one = throughput(lab, "one", 32)
        fleet.ready(1, *options)
        two = throughput(lab, "two", 64)
        print(f"two workers against one, 4 runs at a time each: {two / one:.2f}x", end="")
        print(f" ({two:.1f} and {one:.1f} runs/s; target: 1.8x): {verdict(two / one >= 1.8)}")
        waking(lab)
        takeover(lab, fleet, "killed", signal.SIGKILL)
        fleet.ready(1, *options)
        takeover(lab, fleet, f"frozen (--patience {PATIENCE}s)", signal.SIGSTOP)
        fleet.close()
        return idling(open_lab)


if __name__ == "__main__":
    main()
