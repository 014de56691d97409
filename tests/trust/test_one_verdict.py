"""A preview, `contract test`, what-if, the Critic and a live run give each call the same verdict."""

import asyncio
import random

import pytest
import yaml

import labwarden as lw
from labwarden import team

LOOSE = "agents: {operator: {tools: [weigh, stir]}}"


def work(x: int, fails: bool, paid: bool) -> int:
    if fails:
        raise ValueError("it failed")
    return x


def price(x: int, paid: bool) -> dict:
    return {"hours": x * paid}


weigh = lw.tool(name="weigh", effect="sandboxed", cost=price)(work)
stir = lw.tool(name="stir", effect="reversible", cost=price, rehearse=work)(work)
TOOLS = {"weigh": weigh, "stir": stir}


@lw.agent(role="operator")
async def follow(steps: list[tuple[str, int, bool]], paid: bool = True, together: bool = False) -> None:
    calls = (TOOLS[tool](x, fails, paid) for tool, x, fails in steps)
    for batch in [calls] if together else ([call] for call in calls):
        await asyncio.gather(*batch, return_exceptions=True)


def run_to_end(lab, steps, **given):
    """By path, what each call met, with every request approved."""
    run = lab.run(follow, {"steps": steps, **given})
    while run.requests:
        lab.approve(run.requests)
        lab.resume(run)
    met = {call["path"]: set() for call in run.calls()}
    words = {"approval": "asks", "check-in": "asks", "proposal": "proposal", "pause": "pauses"}
    for request in lab.inbox(run, everything=True):
        met[request.path].add(words[request.kind])
    for notice in run._journal.notices:
        met[notice["path"]].add({"notify": "notifies", "abort": "aborts"}[notice["do"]])
    for call in run.calls():
        if call["outcome"] == "refused":
            met[call["path"]] = {"refused"} if call["error_kind"] != "aborted" else met[call["path"]]
    return {path: kinds or {"runs"} for path, kinds in met.items()}


def previewed(lab, dry, contract):
    preview = lab.preview(dry, live=True, contract=contract, input={"paid": True})
    return {call.path: set(call.verdict.split(", ")) for call in preview.certain + preview.likely}


def tried(lab, past, contract):
    changes = {change["path"]: change["would"] for change in lab.contracts.test(contract, past)["changes"]}
    return {call["path"]: set(changes.get(call["path"], "runs").split(", ")) for call in past.calls()}


def some_contract(chance):
    def some(**rules):
        return {key: value for key, value in rules.items() if chance.random() < 0.35}

    when = ["args.x > 6", "args.x == 2", "failures > 1", "calls == 2", "spend.hours > 12"]
    rules = [
        {
            "before": chance.choice([*TOOLS, "*"]),
            "when": test,
            "do": chance.choice(["ask", "ask", "notify", "pause", "abort"]),
        }
        for test in chance.sample(when, chance.randint(0, 2))
    ]
    tools = {
        name: some(limits={"x": [1, chance.randint(5, 8)]}, approvals=1, canary=chance.randint(1, 2)) for name in TOOLS
    }
    agent = {"tools": [*TOOLS], **some(check_in_every=chance.randint(2, 4))}
    agent |= {"autonomy": "propose-only", "earn_after": chance.randint(1, 3)} if chance.random() < 0.4 else {}
    budget = {"hours": chance.choice([20, 35, 1000])}
    tools = {name: its for name, its in tools.items() if its}
    return yaml.safe_dump({"budget": budget, "agents": {"operator": agent}, "tools": tools, "escalate": rules})


@pytest.mark.sqlite_only
@pytest.mark.parametrize("seed", range(30))
def test_they_agree(make_lab, write, seed):
    chance = random.Random(seed)
    steps = [(chance.choice([*TOOLS]), chance.randint(1, 9), chance.random() < 0.2) for _ in range(9)]
    rules, lab = some_contract(chance), make_lab(LOOSE)
    contract = write("new.yaml", f"version: 1\n{rules}")
    past, dry = lab.run(follow, {"steps": steps}), lab.run(follow, {"steps": steps, "paid": False}, dry_run=True)
    preview, trial = previewed(lab, dry, contract), tried(lab, past, contract)
    decisions = lab.what_if(past, contract=contract).to_json()["decisions"]
    supposed = {step["path"] for step in decisions if "refused" in (step["now"] or "")}
    live = run_to_end(make_lab(rules), steps)

    assert preview == live
    assert {path: trial[path] for path in live} == live  # it goes on past an abort
    stopped = {path for path, kinds in live.items() if kinds & {"refused", "aborts"}}
    unknown = {step["path"] for step in decisions if step["verdict"] == "unknown"}  # the record runs out
    assert supposed == stopped - unknown and len(unknown) < len(steps)

    tool, x, fails = steps[0]
    plan = team.Plan(steps=[team.Step(id="first", tool=tool, args={"x": x, "fails": fails, "paid": True})])
    findings = make_lab(rules).plans.critique(plan, __file__)["findings"]
    assert any(finding["blocking"] for finding in findings) == (f"follow/{tool}#0" in stopped)


@pytest.mark.parametrize(
    ("rules", "verdict"),
    [
        ("agents: {operator: {tools: [weigh], autonomy: propose-only, earn_after: 3}}", "proposal"),
        (f"{LOOSE}\nescalate: [{{before: weigh, when: args.x > 4, do: ask}}]", "asks"),
        (f"{LOOSE}\nescalate: [{{before: weigh, when: args.x > 4, do: abort}}]", "aborts"),
    ],
)
def test_a_preview_gives_no_all_clear_for_a_call_that_is_then_stopped(make_lab, rules, verdict):
    run = make_lab(LOOSE).run(follow, {"steps": [("weigh", 1, False)]})
    (call,) = make_lab(rules).preview(run, input={"steps": [("weigh", 5, False)]}).certain
    assert call.waits or call.refused
    assert call.verdict == verdict


def test_contract_test_counts_each_proposal_of_a_batch(make_lab, write):
    rules = "agents: {operator: {tools: [weigh], autonomy: propose-only, earn_after: 2}}"
    steps, lab = [("weigh", x, False) for x in range(1, 6)], make_lab(LOOSE)
    past = lab.run(follow, {"steps": steps, "together": True})
    trial = tried(lab, past, write("new.yaml", f"version: 1\n{rules}"))
    assert trial == run_to_end(make_lab(rules), steps, together=True)
    assert list(trial.values()) == [{"proposal"}] * 5


undone = []


@lw.tool(effect="reversible", undo=lambda x: undone.append(x))
def open_valve(x: int) -> int:
    return x


@lw.agent(role="operator")
async def plumb(first: int):
    return [await open_valve(first), await open_valve(first + 1)]


def test_a_preview_that_aborts_undoes_nothing(make_lab):
    rule = "{before: open_valve, when: args.x > 5, do: abort-and-undo}"
    lab = make_lab(f"agents: {{operator: {{tools: [open_valve]}}}}\nescalate: [{rule}]")
    preview = lab.preview(lab.run(plumb, {"first": 1}), live=True, input={"first": 5})
    assert ([call.verdict for call in preview.likely], undone) == (["aborts"], [])
