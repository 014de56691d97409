"""Simulated screening runs with a planted cause, for tests and benchmarks. No real calculation is made."""

import random

from labwarden.traces import Step, Trace

# What `locate` must rank first for each planted cause: action, field and operator.
CAUSES = {
    "low": ("simulate", "args.cutoff", "<"),
    "high": ("anneal", "args.temperature", ">"),
    "category": ("simulate", "args.functional", "=="),
    "node": ("relax", "result.node", "=="),
    "extra": ("reuse_cache", None, None),
    "missing": ("calibrate", "count", "=="),
    "order": ("anneal", "order", "before"),
    "loop": ("search", "count", ">="),
}


def campaign(cause, seed, runs=200, tasks=5, fatal=0.85, symptoms=True):
    """Runs with the cause fail with chance `fatal`; others fail 2% to 18% of the time, by task.

    With `symptoms`, later steps give the outcome away more clearly than the cause does.
    """
    rng = random.Random(f"{cause} {seed}")
    return [_run(f"r{number}", number % tasks, tasks, cause, fatal, symptoms, rng) for number in range(runs)]


def _run(name, task, tasks, cause, fatal, symptoms, rng):
    has = {kind: rng.random() < 0.25 for kind in CAUSES}
    failed = rng.random() < (fatal if has.get(cause) else 0.02 + 0.16 * task / max(tasks - 1, 1))
    cutoff = round(rng.uniform(250, 399) if has["low"] else rng.uniform(400, 700))
    temperature = rng.uniform(900, 1200) if has["high"] else rng.uniform(300, 900)
    functional = "LDA" if has["category"] else rng.choice(["PBE", "SCAN", "HSE"])
    node = "node7" if has["node"] else f"node{rng.randrange(6)}"
    steps = [("planner", "plan", {"seed": rng.randrange(10**6)}, {"cutoff": f"{cutoff} eV"})]
    searches = rng.randint(5, 8) if has["loop"] else rng.randint(1, 4)
    steps += [("scout", "search", {"depth": rng.randint(1, 9)}, {"hits": rng.randrange(50)}) for _ in range(searches)]
    steps += [] if has["missing"] else [("operator", "calibrate", None, {"drift": rng.gauss(0, 1)})]
    steps += [("operator", "reuse_cache", {"age": rng.random()}, None)] if has["extra"] else []
    heat = [
        ("operator", "relax", {"steps": rng.randint(10, 500)}, {"node": node}),
        ("operator", "anneal", {"temperature": temperature}, None),
    ]
    steps += heat[::-1] if has["order"] else heat
    gives_away = failed if symptoms else rng.random() < 0.3
    args = {"cutoff": f"{cutoff} eV", "functional": functional, "kpoints": rng.randint(2, 12)}
    steps.append(("simulator", "simulate", args, {"energy": rng.gauss(-3, 1), "converged": not gives_away}))
    steps += [("simulator", "retry", {"attempt": 1}, None)] if gives_away and rng.random() < 0.95 else []
    steps.append(("analyst", "summarize", None, {"quality": rng.gauss(0.3 if gives_away else 0.8, 0.1)}))
    return Trace(
        name,
        [Step(at, agent, action, args=args, result=result) for at, (agent, action, args, result) in enumerate(steps)],
        "fail" if failed else "pass",
        f"task{task}",
    )


def shuffled_within_tasks(traces, seed):
    rng = random.Random(seed)
    outcomes = {}
    for trace in traces:
        outcomes.setdefault(trace.task, []).append(trace.outcome)
    for of_task in outcomes.values():
        rng.shuffle(of_task)
    return [Trace(trace.name, trace.steps, outcomes[trace.task].pop(), trace.task) for trace in traces]


def names(suspect, cause):
    condition = suspect.condition
    found = (suspect.action, condition and condition.field, condition and condition.op)
    return suspect.significant and found == CAUSES[cause]
