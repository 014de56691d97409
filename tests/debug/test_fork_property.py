"""For random workflows of pure tools, a fork equals a fresh run with the same edit, and executes only what is new."""

import asyncio
import random
from collections import Counter

import pytest

import labwarden as lw

FUNCTIONS = {"plus": lambda a, b: (a + b) % 7, "times": lambda a, b: a * b % 7, "larger": max}
executed = Counter()


def pure(name):
    async def function(a: int, b: int) -> int:
        executed[name, a, b] += 1
        for _ in range((a + b) % 3):  # so that calls finish out of order
            await asyncio.sleep(0)
        return FUNCTIONS[name](a, b)

    return lw.tool(function, name=name, effect="sandboxed", version="1")


TOOLS = {name: pure(name) for name in FUNCTIONS}


def program(chance, depth=0):
    """Values are small, so equal calls are common, and branches and loops make paths move."""
    kind = chance.choice(["call", "then", "both", "if", "loop", "agent"] if depth < 4 else ["call"])
    if depth == 0:
        return ["then", *(program(chance, 1) for _ in range(3))]
    if kind == "call":
        return ["call", chance.choice(list(FUNCTIONS)), chance.randrange(3)]
    return [kind, *(program(chance, depth + 1) for _ in range(1 if kind in ("loop", "agent") else 2))]


async def interpret(step, value, given):
    match step:
        case ["call", name, index]:
            return await TOOLS[name](value, given[index])
        case ["then", *steps]:
            for one in steps:
                value = await interpret(one, value, given)
            return value
        case ["both", *steps]:
            return sum(await asyncio.gather(*(branch(one, value, given) for one in steps))) % 7
        case ["if", odd, even]:
            return await interpret(odd if value % 2 else even, value, given)
        case ["loop", body]:
            return await interpret(["then", *[body] * (1 + value % 3)], value, given)
    return await branch(step[1], value, given)


@lw.agent
async def branch(step, value, given):
    return await interpret(step, value, given)


@lw.agent
async def workflow(step: list, given: list[int]):
    return await interpret(step, given[0], given)


class Oracle:
    """A fresh run in plain Python, with no ledger, in which the call at one path gives another result."""

    def __init__(self, step, given, edits):
        self.calls, self._given, self._edits, self._counts = {}, given, edits, Counter()
        self.result = self._run(step, given[0], "workflow")

    def _path(self, scope, name):
        self._counts[scope, name] += 1
        return f"{scope}/{name}#{self._counts[scope, name] - 1}"

    def _run(self, step, value, scope):
        match step:
            case ["call", name, index]:
                path, args = self._path(scope, name), (value, self._given[index])
                self.calls[path] = (name, *args, self._edits.get(path, FUNCTIONS[name](*args)))
                return self.calls[path][-1]
            case ["then", *steps]:
                for one in steps:
                    value = self._run(one, value, scope)
                return value
            case ["both", *steps]:
                return sum(self._run(one, value, self._path(scope, "branch")) for one in steps) % 7
            case ["if", odd, even]:
                return self._run(odd if value % 2 else even, value, scope)
            case ["loop", body]:
                return self._run(["then", *[body] * (1 + value % 3)], value, scope)
        return self._run(step[1], value, self._path(scope, "branch"))


@pytest.mark.parametrize("batch", range(4))
def test_a_fork_equals_a_fresh_run_and_executes_exactly_the_new_calls(lab, batch):
    mixed = 0
    for seed in range(batch * 25, batch * 25 + 25):
        chance = random.Random(seed)
        step, given = program(chance), [chance.randrange(7) for _ in range(3)]
        parent = lab.run(workflow, {"step": step, "given": given})
        before, edits = executed.copy(), {}
        if seed % 2:
            edits = {chance.choice(sorted(call["path"] for call in parent.calls())): chance.randrange(7)}
        else:
            given[chance.randrange(3)] = chance.randrange(7)
        fork, fresh = lab.fork(parent, results=edits, input={"given": given}), Oracle(step, given, edits)

        made = {call["path"]: (call["tool"], *call["args"].values(), call["result"]) for call in fork.calls()}
        assert (fork.result, made) == (fresh.result, fresh.calls), seed
        wanted = Counter(call[:3] for path, call in fresh.calls.items() if path not in edits)
        recorded = Counter((call["tool"], *call["args"].values()) for call in parent.calls())
        assert executed - before == wanted - recorded, seed
        mixed += bool(fork.executed and fork.reused)
    assert mixed >= 5
