"""An approval is for one version of a tool and one content of each file that its arguments name."""

import asyncio
import os
import pty
import subprocess
import sys
import threading
from pathlib import Path

import pydantic_ai
import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from trust import rig
from trust.rig import ANYTHING, done, hot
from waiting import until

import labwarden as lw

DOSING = """
import asyncio
from pathlib import Path
import labwarden as lw

@lw.tool(effect="irreversible")
def dose(ml: float) -> float:
    return ml * 1

@lw.tool(effect="irreversible")
def follow(protocol: KIND) -> str:
    return Path(protocol).read_text() if Path(protocol).is_file() else "no file"

@lw.agent
async def titrate(volumes: list[float]) -> list:
    return [await dose(ml) for ml in volumes]

@lw.agent
async def pick() -> float:
    return await lw.choose(*(lw.Option(dose, {"ml": ml}, confidence=0.5, utility=1) for ml in (5, 6)))

@lw.agent
async def carry_out(protocols: list[str]) -> list:
    return [await follow(protocol) for protocol in protocols]
"""
RULES = "agents: {carry_out: {tools: [follow]}}\ntools: {follow: {%s}}\n"


@pytest.fixture
def flow(write):
    return lambda kind="Path", factor=1: write("dosing.py", DOSING.replace("KIND", kind).replace("* 1", f"* {factor}"))


@pytest.mark.parametrize(("agent", "given", "pick"), [("titrate", {"volumes": [5]}, None), ("pick", {}, 1)])
def test_a_changed_tool_is_asked_about_again_with_the_lines_that_changed(lab, cli, flow, agent, given, pick):
    run = lab.run(f"{flow()}:{agent}", given)
    lab.approve(run.requests, pick=pick)
    flow(factor=1000)
    (again,) = lab.resume(run).requests
    assert "dose has changed since it was approved" in again.why[0]
    assert "-    return ml * 1\n+    return ml * 1000" in again["changed"][0]["diff"]
    assert "+    return ml * 1000" in cli("inbox").out
    assert lab.resume(run).waiting == [again.id]
    lab.approve(again)
    assert lab.resume(run).result in ([5000], 5000)


def test_an_approval_counts_again_once_the_change_is_taken_back(lab, flow):
    run = lab.run(f"{flow()}:titrate", {"volumes": [5]})
    lab.approve(run.requests)
    flow(factor=1000)
    assert lab.resume(run).status == "waiting"
    flow()
    assert (lab.resume(run).result, lab.inbox()) == ([5], [])


def test_a_request_that_a_change_has_overtaken_is_put_anew(lab, flow):
    run = lab.run(f"{flow()}:titrate", {"volumes": [5]})
    (first,) = run.requests
    flow(factor=1000)
    (second,) = lab.resume(run).requests
    assert (lab.request(first).state, "since it was first asked for" in second.why[0]) == ("withdrawn", True)
    lab.approve(second)
    assert lab.resume(run).result == [5000]


@pytest.mark.parametrize(("kind", "rules"), [("Path", ""), ("lw.File", ""), ("str", "paths: {protocol: .}")])
def test_a_changed_file_is_asked_about_again(make_lab, flow, write, kind, rules):
    lab, protocol = make_lab(RULES % rules), write("protocol.txt", "heat to 300 K\n")
    run = lab.run(f"{flow(kind)}:carry_out", {"protocols": ["protocol.txt"]})
    for kelvin in (900, 950):
        lab.approve(run.requests)
        protocol.write_text(f"heat to {kelvin} K\n")
        (again,) = lab.resume(run).requests
        assert f"the file {protocol} has changed since it was approved" in again.why
        assert f"+heat to {kelvin} K" in again["changed"][0]["diff"]
    lab.approve(again)
    assert lab.resume(run).result == ["heat to 950 K\n"]
    assert lab.replay(run).ok


def test_a_file_that_an_edit_names_is_bound_as_it_was_then(lab, flow, write):
    mine = write("mine.txt", "gently")
    kept, changed = (lab.run(f"{flow()}:carry_out", {"protocols": ["theirs.txt"]}) for _ in range(2))
    lab.approve(kept.requests, changed.requests, edit={"protocol": "./mine.txt"})
    assert lab.resume(kept).result == ["gently"]
    mine.write_text("roughly")
    assert "mine.txt has changed" in lab.resume(changed).requests[0].why[0]


def test_a_file_that_appears_is_asked_about_but_a_folder_or_a_pipe_is_not_read(lab, flow, write):
    os.mkfifo("pipe")
    run = lab.run(f"{flow()}:carry_out", {"protocols": ["pipe", "out", "late.txt"]})
    for change in (lambda: None, lambda: write("out/first.dat", "1"), lambda: write("late.txt", "anything")):
        lab.approve(run.requests)
        change()
        lab.resume(run)
    assert "late.txt has appeared" in run.requests[0].why[0]


def test_a_file_that_changes_while_an_approved_call_is_in_line_stops_it(make_lab, write):
    lab = make_lab("agents: {both: {tools: [follow]}}\ntools: {follow: {max_concurrent: 1}}")
    protocol, release, followed = write("protocol.txt", "gently"), threading.Event(), []

    @lw.tool(effect="irreversible")
    def follow(protocol: Path, number: int) -> None:
        followed.append(protocol.read_text())
        release.wait(300)

    @lw.agent
    async def both():
        await asyncio.gather(follow(protocol, 1), follow(protocol, 2))

    run = lab.run(both)
    lab.approve(run.requests)
    going = threading.Thread(target=lab.resume, args=[run])
    going.start()
    until(lambda: followed)
    protocol.write_text("roughly")
    release.set()
    going.join()
    assert followed == ["gently"]
    assert "protocol.txt has changed" in run.requests[0].why[0]


def test_a_grant_is_for_the_tool_and_the_files_as_they_were(lab, flow, write):
    protocol = write("protocol.txt", "gently")
    for agent, tool, given, change in [
        ("titrate", "dose", {"volumes": [5]}, lambda: flow(factor=1000)),
        ("carry_out", "follow", {"protocols": ["protocol.txt"]}, lambda: protocol.write_text("roughly")),
    ]:
        start = f"{flow()}:{agent}"
        lab.run(start, given, campaign="c")
        grant = lab.grants.add(tool, campaign="c", calls=9, lasts="1 h")
        assert lab.run(start, given, campaign="c").status == "completed"
        change()
        (asked,) = lab.run(start, given, campaign="c").requests
        assert f"changed since grant {grant.id} was given" in asked.why[0]
        lab.grants.add(tool, campaign="c", calls=9, lasts="1 h")
        assert lab.run(start, given, campaign="c").status == "completed"


def test_an_upgrade_of_a_shipped_tool_voids_no_approval(lab, monkeypatch):
    monkeypatch.setattr(rig.synthesize, "module", "labwarden.team.roles.operator")
    run = rig.run(lab, hot(400, "synthesize"))
    lab.approve(run.requests)
    monkeypatch.setattr(rig.synthesize, "version", "the next release")
    assert lab.resume(run).result == ["made"]


def insist(messages, info):
    """Scripted: it asks for one call three times in each turn."""
    prompts = [n for n, message in enumerate(messages) if message.parts[-1].part_kind == "user-prompt"]
    if len(messages) - prompts[-1] > 6:
        return ModelResponse([TextPart(str(messages[-1].parts[0].content))])
    return ModelResponse([ToolCallPart("synthesize", {"temperature": "400 K"})])


@pytest.mark.parametrize("adopted", [False, True])
def test_a_model_that_asks_again_in_one_turn_gets_the_same_denial(lab, adopted):

    def synthesize(temperature: str) -> str:
        return "made"

    theirs = lw.adopt(pydantic_ai.Agent(FunctionModel(insist), tools=[synthesize]))
    llm = lw.model(FunctionModel(insist))

    @lw.agent
    async def chemist():
        chat = theirs if adopted else llm.chat(tools=[rig.synthesize])
        return [await chat("Make it."), await chat("Try again."), await rig.take(*hot(400, "synthesize"))]

    run = lab.run(chemist)
    for reason in ("too hot", "still too hot"):
        lab.deny(run.requests, reason=reason)
        lab.resume(run)
    lab.approve(run.requests)
    first, second, own = lab.resume(run).result
    assert (": too hot" in first, ": still too hot" in second, own) == (True, True, "made")
    assert len(lab.inbox(everything=True)) == 3


def test_a_tool_that_charges_with_no_estimate_does_not_pass_a_spent_budget(make_lab):
    lab = make_lab("budget: {gpu_hours: 3}\nagents: {spend: {tools: [relax, look]}}")

    @lw.tool(effect="sandboxed")
    def relax() -> str:
        lw.call().charge(gpu_hours=2)
        return "relaxed"

    @lw.agent
    async def spend():
        await rig.look()
        return await relax()

    runs = [lab.run(spend, campaign="c") for _ in range(3)]
    assert [run.status for run in runs] == ["completed", "completed", "failed"]
    assert "budget of 3 is spent" in runs[-1].error
    assert (lab.budget("c")[0]["spent"], len(done("look"))) == (4, 3)
    assert lab.run(spend, campaign="other").result == "relaxed"


def test_a_grant_approves_the_requests_that_it_names_and_later_ones(make_lab):
    lab = make_lab(ANYTHING)
    run = rig.run(lab, ["together", [hot(300 + n, "synthesize") for n in range(8)]], campaign="c")
    chosen = run.requests[5]
    with pytest.raises(lw.BadInput, match="would cost 2 lab_hours, and it allows 1"):
        lab.grants.add("synthesize", campaign="c", calls=3, lasts="1 h", max_cost={"lab_hours": 1}, requests=[chosen])
    assert lab.grants.list() == []
    lab.grants.add("synthesize", campaign="c", calls=12, lasts="1 h", requests=[chosen])
    assert (len(lab.resume(run).requests), done("synthesize")) == (7, [305])
    later = rig.run(lab, ["together", [hot(400 + n, "synthesize") for n in range(12)]], campaign="c")
    assert (len(later.requests), len(done("synthesize"))) == (1, 12)


def test_a_grant_that_the_contract_would_cut_short_says_so(make_lab, cli):
    lab = make_lab(ANYTHING + "requests: {max_batch: 5}")
    (request,) = rig.run(lab, hot(400, "synthesize"), campaign="c").requests
    grant = ["grant", "add", "synthesize", "--campaign", "c", "--for", "1h", "--calls"]
    assert "cover 5 calls at most" in cli(*grant, "12", "--request", request.id).err
    assert "a call costs 2 lab_hours, and the grant allows none" in cli(*grant, "2").err
    assert f"{request.id} approved" in cli(*grant, "2", "--request", request.id).out


@pytest.mark.parametrize(("typed", "left"), [("\nn\n", 2), ("y\n", 0)])
def test_at_a_terminal_a_grant_lists_what_waits_and_has_no_default_answer(make_lab, store, typed, left):

    lab = make_lab(ANYTHING)
    run = rig.run(lab, ["together", [hot(300, "synthesize"), hot(310, "synthesize")]], campaign="c")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed.encode())
    words = f"grant add synthesize --campaign c --for 1h --calls 5 --max-cost lab_hours=10 --store {store}".split()
    ended = subprocess.run([sys.executable, "-m", "labwarden", *words], stdin=terminal, capture_output=True, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert b"temperature=310" in ended.stdout
    assert len(lab.resume(run).requests) == left


def test_the_inbox_says_whose_vote_is_in_and_why_one_has_lapsed(make_lab, cli):
    lab = make_lab(ANYTHING + "tools: {synthesize: {approvals: 2}}")
    (request,) = rig.run(lab, hot(400, "synthesize")).requests
    token = lab.people.add("Ada", ["view", "approve"])
    lab.acting_as(token).approve(request)
    assert "1 of 2, yours is in" in cli("inbox", env={"LABWARDEN_TOKEN": token}).out
    lab.people.revoke("Ada")
    assert lab.inbox()[0].votes == lab.request(request).votes == []
    assert "Ada's approval no longer counts: their token was revoked" in cli("inbox").out


def test_a_group_s_total_leaves_out_a_call_whose_edit_has_changed_its_cost(make_lab, cli):
    lab = make_lab("agents: {bake: {tools: [anneal]}}\ntools: {anneal: {approvals: 2}}")

    @lw.tool(effect="irreversible", cost=lambda hours: {"lab_hours": hours})
    def anneal(hours: float, sample: int) -> None: ...

    @lw.agent
    async def bake():
        await asyncio.gather(*(anneal(1, sample) for sample in range(6)))

    lab.approve(lab.run(bake).requests[0], edit={"hours": 90})
    assert "costing 5 lab_hours and an unknown amount for 1" in cli("inbox").out
