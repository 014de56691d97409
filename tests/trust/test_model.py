"""Random contracts, calls, decisions and crashes, held against a model that shares no code with the gate."""

import contextlib
import json
import random
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from trust import crashing
from trust.crashing import FACTS, ROLES

import labwarden as lw

STRENGTH = ["read", "sandboxed", "reversible", "irreversible"]
CEILING = {"scout": 0, "analyst": 1, "planner": 2, "operator": 3}
PEOPLE = ["ada", "bo", "cy"]
STEPS = 60
# Where a process may die, and among how many of those moments.
IN_COMMIT, IN_TOOL, IN_ACTION = (["commit"], 24), (STRENGTH, 3), (STRENGTH[2:], 2)


def approvals_needed(contract, path, x):
    """The reference model. None means that the call is forbidden."""
    *agents, tool = (part.partition("#")[0] for part in path.split("/"))
    strength, rules = STRENGTH.index(FACTS[tool][0]), contract["tools"][tool]
    low, high = rules.get("limits", {}).get("x", (x, x))
    if not low <= x <= high:
        return None
    needed = rules.get("approvals", int(strength == 3))
    for place, name in enumerate(agents):
        entry = contract["agents"].get(name)
        if entry and set(entry["delegates"]) & set(agents[place + 1 :]):
            continue
        if not entry or tool not in entry["tools"] or (entry["autonomy"] == "read-only" and strength):
            return None
        too_strong = strength > CEILING[ROLES[name]]
        if too_strong and ROLES[name] != "scout":
            return None
        if too_strong or entry["autonomy"] == "approval" or (entry["autonomy"] == "propose-only" and strength):
            needed = max(needed, 1)
    return needed


class World:
    def __init__(self, lab, seed, crasher, store):
        self.lab, self.chance, self.crasher, self.store = lab, random.Random(seed), crasher, store
        self.budget, self.places = self.chance.randint(20, 90), self.chance.randint(1, 2)
        self.people = {name: lab.acting_as(lab.people.add(name)) for name in PEOPLE}
        #: By call and then by argument, who has approved it.
        self.votes = defaultdict(lambda: defaultdict(set))
        self.denied, self.judged, self.acts = set(), set(), []
        self.stopped = False
        self.seen = Counter()
        self.rewrite()

    def rewrite(self):
        chance = self.chance
        agents = {
            name: {
                "autonomy": chance.choice(["auto"] * 5 + ["approval", "propose-only", "read-only"]),
                "tools": [tool for tool in FACTS if chance.random() < 0.9],
                "delegates": chance.sample(sorted(ROLES), chance.randint(0, 2)),
            }
            for name in ROLES
            if chance.random() < 0.93
        }
        tools = {tool: {} for tool in FACTS}
        for rules in tools.values():
            if chance.random() < 0.5:
                rules["limits"] = {"x": [chance.randint(0, 2), chance.randint(6, 9)]}
            if chance.random() < 0.4:
                rules["approvals"] = chance.randint(0, 2)
            if chance.random() < 0.25:
                rules["approvers"] = chance.sample(PEOPLE, 2)
        tools["move"]["max_concurrent"] = self.places
        self.contract = {"version": 1, "budget": {"hours": self.budget}, "agents": agents, "tools": tools}
        Path("contract.yaml").write_text(json.dumps(self.contract))

    def calls(self, depth=0):
        chance = self.chance
        return [
            [chance.choice([*ROLES, "oli"]), self.calls(depth + 1)]
            if depth < 2 and chance.random() < 0.25
            else [chance.choice(sorted(FACTS)), chance.randint(0, 9)]
            for _ in range(chance.randint(1, 4))
        ]

    def unfinished(self):
        return [run for run in self.lab.runs() if run.status not in ("completed", "failed")]

    def drive(self, job, crashes=(None, None, None, IN_COMMIT, IN_COMMIT, IN_TOOL)):
        if crash := self.chance.choice(crashes):
            places, most = crash
            job |= {"store": self.store, "places": places, "crash_at": self.chance.randrange(most)}
            print(json.dumps(job), file=self.crasher.stdin, flush=True)
            code = int(self.crasher.stdout.readline())
            assert code in (0, crashing.CRASHED)
            self.seen["crashes"] += code == crashing.CRASHED
        else:
            crashing.do(self.lab, job)
        self.check_acts()
        self.check_refusals()

    def start(self):
        self.drive({"agent": self.chance.choice([*ROLES, "oli", "oli", "oli", "pat"]), "calls": self.calls()})

    def crash_in_action(self):
        """Chance alone seldom gets a process killed just as it changes the world."""
        actions = [(agent, tool) for agent in ROLES for tool in ("move", "burn")]
        allowed = [action for action in actions if approvals_needed(self.contract, "/".join(action), 4) is not None]
        agent, tool = self.chance.choice(allowed or actions)
        self.drive({"agent": agent, "calls": [[tool, 4]]}, [IN_ACTION])
        run = self.lab.runs()[-1]
        for name in PEOPLE:
            for request in run.requests:
                self.decide_on(request, name, 1)
        self.drive({"run": run.id}, [IN_ACTION])

    def resume(self):
        if runs := self.unfinished():
            self.drive({"run": self.chance.choice(runs).id})

    def switch(self):
        if self.stopped or self.chance.random() < 0.4:
            self.lab.lift_stop() if self.stopped else self.lab.stop()
            self.stopped = not self.stopped

    def decide(self):
        requests = self.lab.inbox()
        for request in self.chance.sample(requests, min(len(requests), 4)):
            self.decide_on(request, self.chance.choice(PEOPLE), self.chance.random())

    def decide_on(self, request, name, whim):
        call, person = (request.run, request.path), self.people[name]
        with contextlib.suppress(lw.Refused, lw.BadInput):
            if request.kind == "in-doubt":
                happened = any((act["run"], act["path"]) == call for act in self.acts)
                person.settle(request, "done" if happened else "retry")
                self.seen["doubts"] += 1
            elif whim < 0.15:
                person.deny(request)
                self.denied.add(call)
            else:
                x = self.chance.randint(0, 9) if whim < 0.35 else request.args["x"]
                person.approve(request, edit=None if x == request.args["x"] else {"x": x})
                self.votes[call][x].add(name)

    def check_acts(self):
        log = Path("acts.jsonl")
        for act in (
            [json.loads(line) for line in log.read_text().splitlines()][len(self.acts) :] if log.exists() else []
        ):
            call, needed = (act["run"], act["path"]), approvals_needed(self.contract, act["path"], act["x"])
            approvers = set(self.contract["tools"][act["tool"]].get("approvers", PEOPLE))
            assert needed is not None and not self.stopped and call not in self.denied, act
            assert len(self.votes[call][act["x"]] & approvers) >= needed, act
            if act["tool"] in ("move", "burn"):
                assert call not in [(other["run"], other["path"]) for other in self.acts], act
            self.acts.append(act)
            self.seen["approved acts" if needed else "free acts"] += 1
        assert sum(FACTS[act["tool"]][1] for act in self.acts) <= self.budget

    def check_refusals(self):
        """The gate is no stricter than the model either."""
        for run in self.lab.runs():
            for call in run.calls(failed=True) if (run.id, None) not in self.judged else ():
                if (run.id, call["path"]) not in self.judged and call["error_kind"] not in ("budget", "denied"):
                    assert approvals_needed(self.contract, call["path"], call["args"]["x"]) is None, call
                    self.seen["refusals"] += 1
                self.judged.add((run.id, call["path"]))
            if run.status == "completed":
                self.judged.add((run.id, None))

    def check_reservations(self):
        """At every moment, from the records alone."""
        records = [record.data for run in self.lab.runs() for record in self.lab._store.read(run.id)]
        reserved, spent = {}, 0
        for data in sorted(records, key=lambda data: data["at"]):
            if data["kind"] == "intent":
                reserved[data["chain"], data["path"]] = data
            elif data["kind"] in ("attempt", "result"):
                reserved.pop((data["chain"], data["path"]), None)
                spent += data.get("cost", {}).get("hours", 0)
            assert spent + sum(intent["estimate"]["hours"] for intent in reserved.values()) <= self.budget
            assert sum(intent["name"] == "move" for intent in reserved.values()) <= self.places
        assert (reserved, self.lab.budget("shared")[0]["spent"]) == ({}, spent)

    def finish(self):
        """With people who say yes, every run ends."""
        if self.stopped:
            self.switch()
        for _ in range(12):
            for run in self.unfinished():
                self.drive({"run": run.id}, [None])
            for name in PEOPLE:
                for request in self.lab.inbox():
                    self.decide_on(request, name, 1)
        assert {run.status for run in self.lab.runs()} == {"completed"}


@pytest.fixture
def crasher():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, crashing.__file__], **pipes) as process:
        yield process


@pytest.mark.parametrize("seed", range(4))
def test_nothing_forbidden_executes_and_reservations_never_pass_the_budget(make_lab, store, crasher, seed):
    world = World(make_lab("agents: {}"), seed, crasher, store)
    moves = [world.start] * 5 + [world.resume] * 4 + [world.decide] * 4 + [world.rewrite, world.switch]
    moves += [world.crash_in_action] * 2
    for _ in range(STEPS):
        world.chance.choice(moves)()
    world.finish()
    world.check_reservations()
    assert world.lab.verify().ok
    assert all(world.seen[what] for what in ("free acts", "refusals", "crashes")), world.seen
    print(world.seen)  # pytest -rP shows what this seed reached
