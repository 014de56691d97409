"""The workflow of the property test, and a process that runs it in children that die at a chosen moment.

As a script it reads one JSON job a line, and answers with the child's exit code.
"""

import asyncio
import contextlib
import itertools
import json
import os
import sys

import labwarden as lw

CRASHED = 9


def moment(place):
    """A place where a child may die: in a tool, or at a commit."""


def make_tool(name, effect, cost):
    async def act(x: float):
        await asyncio.sleep(0)
        moment(effect)
        with open("acts.jsonl", "a") as log:
            log.write(json.dumps({"run": lw.call().run, "path": lw.call().path, "tool": name, "x": x}) + "\n")
        moment(effect)

    return lw.tool(act, name=name, effect=effect, cost={"hours": cost})


FACTS = {"probe": ("read", 0), "compute": ("sandboxed", 1), "move": ("reversible", 2), "burn": ("irreversible", 3)}
TOOLS = {name: make_tool(name, *facts) for name, facts in FACTS.items()}


def make_agent(name, role):
    async def work(calls: list):
        started = [TOOLS[who](what) if who in TOOLS else AGENTS[who](what) for who, what in calls]
        await asyncio.gather(*started, return_exceptions=True)

    return lw.agent(name=name, role=role)(work)


ROLES = {"sam": "scout", "pat": "planner", "ana": "analyst", "oli": "operator"}
AGENTS = {name: make_agent(name, role) for name, role in ROLES.items()}
sam, pat, ana, oli = AGENTS.values()


def do(lab, job):
    if "run" in job:
        lab.resume(job["run"])
    else:
        lab.run(AGENTS[job["agent"]], {"calls": job["calls"]}, campaign="shared")


def die_during(job):
    global moment
    moments = itertools.count()

    def moment(place):
        if place in job["places"] and next(moments) == job["crash_at"]:
            os._exit(CRASHED)

    lab = lw.Lab("contract.yaml", job["store"])
    transaction = lab._store.transaction

    @contextlib.contextmanager
    def mortal_transaction():
        with transaction():
            yield
            moment("commit")
        moment("commit")

    lab._store.transaction = mortal_transaction
    do(lab, job)


if __name__ == "__main__":
    import labwarden.runs.launch

    lw.Lab({"version": 1})
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            try:
                die_during(json.loads(line))
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
