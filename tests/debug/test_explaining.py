"""why, diff, replay and what-if."""

import asyncio
import itertools
import json
import shutil
import subprocess

import pytest

import labwarden as lw

CONTRACT = """
budget: {gpu_hours: 8}
environment: [PSEUDO_DIR]
agents: {operator: {tools: [look_up, assay, spare_assay, cast]}}
"""
called = []


@lw.tool(effect="read", resource="library")
async def look_up(topic: str) -> list[lw.Source]:
    called.append("look_up")
    return [lw.Source("https://data.example/dft-2024", 'Alloys <b>"melt"</b> \\N')]


@lw.tool(effect="sandboxed", cost={"gpu_hours": 2})
async def assay(alloy: str) -> dict:
    called.append("assay")
    return {"strength": len(alloy) + 0.5}


@lw.tool(effect="sandboxed")
async def spare_assay(alloy: str) -> dict:
    raise AssertionError("only ever supposed")


@lw.tool(effect="irreversible", rehearse=lambda alloy, strength: "rehearsed")
async def cast(alloy: str, strength: float) -> str:
    called.append("cast")
    return "ingot"


@lw.agent(role="operator")
async def rate(alloy: str):
    try:
        return (await assay(alloy))["strength"], alloy
    except lw.Refused:
        return 0, alloy
    except lw.ToolFailed:
        return (await spare_assay(alloy))["strength"], alloy


@lw.agent(role="operator")
async def select(alloys: list[str]):
    try:
        sources = await look_up("melting")
    except lw.ToolFailed:
        sources = []
    strength, best = max(await asyncio.gather(*map(rate, alloys)))
    if strength < await lw.knob("threshold", 1.0):
        return None
    lw.reason(f"{best} is the strongest", retrieved=sources, scores={best: strength})
    return await cast(best, strength)


@pytest.fixture
def lab(make_lab):
    return make_lab(CONTRACT)


@pytest.fixture
def run(lab):
    run = lab.run(select, {"alloys": ["NiAl", "Cu3Au", "Ni3AlCr", "FeNi"]})
    lab.approve(run.waiting, reason="looks right")
    lab.resume(run)
    called.clear()
    return run


def verdicts(answer):
    return {decision.path.removeprefix("select/"): decision.verdict for decision in answer.decisions}


def test_why_shows_the_reason_its_sources_the_approval_and_the_inferred_origin(lab, run):
    graph = lab.why(run, "select/cast#0")
    into = {(edge.relation, edge.source): edge for edge in graph.edges if edge.target == "select/cast#0"}
    assert into["value", "select/rate#2/assay#0"].inferred
    assert [source for relation, source in into if relation == "value" and "assay" in source] == [
        "select/rate#2/assay#0"
    ]
    assert not into["explains", "select/reason#0"].inferred
    assert [node.details["reason"] for node in graph.nodes.values() if node.kind == "decision"] == ["looks right"]
    known = {(edge.source, edge.target) for edge in graph.edges if not edge.inferred}
    source = "source:https://data.example/dft-2024"
    assert {("select/look_up#0", source), (source, "select/reason#0")} <= known
    with pytest.raises(lw.BadInput, match="Did you mean 'select/cast#0'"):
        lab.why(run, "select/cast")


def test_no_value_is_inferred_to_come_from_a_call_that_had_not_yet_ended(lab):
    run = lab.run(select, {"alloys": ["NiAl", "NiAl"]})
    causes = lab.graph(run).causes()
    assert {edge.source for edge in causes["select/rate#1/assay#0"]} == {"select/rate#1", "select/look_up#0"}


def test_a_small_number_is_traced_by_its_name_to_the_sub_agent_that_chose_it(make_lab):
    @lw.tool(effect="sandboxed")
    async def relax(steps: int, atoms: int):
        return None

    @lw.agent
    async def plan():
        lw.reason("A quick relaxation will do.")
        return {"steps": 2, "retries": 4}

    @lw.agent
    async def hasty():
        await relax((await plan())["steps"], atoms=4)

    lab = make_lab()
    graph = lab.why(lab.run(hasty), "hasty/relax#0")
    assert [(edge.source, edge.field) for edge in graph.edges if edge.inferred] == [("hasty/plan#0/return", "steps")]
    assert graph.nodes["hasty/plan#0/reason#0"].text == "A quick relaxation will do."


def test_files_and_messages_are_known_edges(make_lab, tmp_path):
    @lw.tool(effect="sandboxed")
    def save() -> lw.File:
        (tmp_path / "out").write_text("x")
        return lw.File(tmp_path / "out")

    @lw.tool(effect="sandboxed")
    def load(file: lw.File):
        return None

    @lw.agent
    async def handover():
        await lw.send("handover", await save())
        await load((await lw.receive()).body)

    lab = make_lab()
    graph = lab.graph(lab.run(handover))
    file = f"file:{lw.File(tmp_path / 'out').digest}"
    known = {(edge.source, edge.relation, edge.target) for edge in graph.edges if not edge.inferred}
    assert known >= {
        ("handover/save#0", "produced", file),
        (file, "used", "handover/load#0"),
        ("handover/send#0", "received", "handover/load#0"),
    }


def test_graphviz_reads_the_dot_export_with_inferred_edges_dashed(lab, run, needs):
    needs(shutil.which("dot"), "Graphviz is not installed")
    graph = lab.graph(lab.fork(run, input={"alloys": ['a"] -> b \\', "NiAl"]}))
    drawn = json.loads(subprocess.run(["dot", "-Tjson"], input=graph.to_dot().encode(), capture_output=True).stdout)
    assert (len(drawn["objects"]), len(drawn["edges"])) == (len(graph.nodes), len(graph.edges))
    assert sum(edge["style"] == "dashed" for edge in drawn["edges"]) == sum(edge.inferred for edge in graph.edges) > 0


def test_diff_aligns_moved_calls_and_gives_the_first_divergence_result_and_cost(lab, run):
    fork = lab.fork(run, input={"alloys": ["Cu3Au", "NiAl"]})
    diff = lab.diff(run, fork).to_json()
    assert diff["counts"] == {"same": 2, "moved": 2, "removed": 2, "arguments": 1}
    assert diff["first_divergence"] == next(step for step in diff["steps"] if step["change"] == "removed")
    assert diff["result_changes"] == [{"field": "", "a": "ingot", "b": "rehearsed"}]
    assert (diff["cost_change"], diff["b"]["spent"]) == ({"gpu_hours": -4}, {})
    assert lab.diff(run, lab.fork(run)).to_json()["same"]


def test_replay_reproduces_a_run_with_no_live_call_and_stores_nothing(lab, run):
    records = lab._store.query("SELECT COUNT(*) FROM records")
    report = lab.replay(run)
    assert (report.ok, report.replayed, report.warnings, called) == (True, 7, [], [])
    assert lab._store.query("SELECT COUNT(*) FROM records") == records


def test_a_waiting_run_a_failed_run_and_a_fork_replay_too(lab, run):
    others = [lab.run(select, {"alloys": alloys}) for alloys in (["NiAl"], [])]
    assert [other.status for other in others] == ["waiting", "failed"]
    assert all(lab.replay(other).ok for other in (*others, lab.fork(run, input={"alloys": ["NiAl"]})))


@pytest.mark.parametrize(
    ("where", "says"),
    [("result", "The result differs"), ("argument", "no longer matches"), ("more", "now makes a call")],
)
def test_replay_catches_an_agent_that_depends_on_something_unrecorded(make_lab, where, says):
    ticks = itertools.count()

    @lw.agent
    async def fickle():
        tick = next(ticks)
        for _ in range(1 + (tick if where == "more" else 0)):
            await assay("Ni" * (1 + tick) if where == "argument" else "Ni")
        return tick if where == "result" else None

    lab = make_lab()
    assert says in lab.replay(lab.run(fickle)).problem


def test_replay_warns_where_the_environment_differs(lab, monkeypatch, tmp_path):
    (package := tmp_path / "site" / "solver-1.0.dist-info").mkdir(parents=True)
    monkeypatch.syspath_prepend(package.parent)
    monkeypatch.setenv("PSEUDO_DIR", "/old")
    run = lab.run(select, {"alloys": ["NiAl"]})
    package.rename(package.with_name("solver-2.0.dist-info"))
    monkeypatch.setenv("PSEUDO_DIR", "/new")
    monkeypatch.setenv("NOT_LISTED", "anything")
    monkeypatch.setattr(assay, "version", "2")
    warnings = lab.replay(run).warnings
    assert warnings[:2] == ["The package solver was 1.0 and is 2.0.", "The variable PSEUDO_DIR was /old and is /new."]
    assert [warning.split(" was")[0] for warning in warnings[2:]] == ["The tool assay"]


def test_executing_again_reports_the_sandboxed_calls_that_differ_and_charges_for_them(make_lab):
    ticks = itertools.count()

    @lw.tool(effect="sandboxed")
    def noisy() -> dict:
        return {"steady": 1, "noise": next(ticks)}

    @lw.agent
    async def mixed():
        await assay(f"Ni{(await noisy())['noise']}")
        await look_up("melting")

    lab = make_lab()
    run = lab.run(mixed)
    called.clear()
    report = lab.replay(run, execute=True)
    assert (report.ok, report.executed, called) == (False, 2, ["assay"])
    assert [(one["path"], one["changes"]) for one in report.differences] == [
        ("mixed/noisy#0", [{"field": "result.noise", "a": 0, "b": 1}])
    ]
    assert lab.budget(run)[0]["spent"] == 4


def test_calls_are_executed_again_in_the_folder_where_the_run_began(make_lab, write, monkeypatch):
    @lw.tool(effect="sandboxed")
    def read_settings() -> str:
        with open("settings") as file:
            return file.read()

    @lw.agent
    async def reader():
        await read_settings()

    write("settings", "these")
    lab = make_lab()
    run = lab.run(reader)
    monkeypatch.chdir(write("elsewhere/settings", "others").parent)
    assert lab.replay(run, execute=True).ok


def test_with_half_the_budget_early_decisions_hold_and_the_record_runs_out_at_the_cast(lab, run):
    records = lab._store.query("SELECT COUNT(*) FROM records")
    answer = lab.what_if(run, budget="50%")
    assert [path for path, verdict in verdicts(answer).items() if verdict == "holds"] == [
        "look_up#0", "rate#0/assay#0", "rate#1/assay#0"
    ]  # fmt: skip
    cast_decision = answer.decisions[-1]
    assert (cast_decision.now, cast_decision.reason) == (
        'cast(alloy="Cu3Au", strength=5.5)',
        "Ni3AlCr is the strongest",
    )
    assert ([new["path"] for new in answer.runs_out], answer.status) == (["select/cast#0"], "unknown")
    assert (called, lab._store.query("SELECT COUNT(*) FROM records")) == ([], records)


def test_what_if_agrees_with_really_running_on_that_budget(lab, make_lab, run):
    answer = lab.what_if(run, budget={"gpu_hours": 5})
    real = make_lab(CONTRACT.replace("gpu_hours: 8", "gpu_hours: 5")).run(
        select, {"alloys": ["NiAl", "Cu3Au", "Ni3AlCr", "FeNi"]}
    )
    refused = {decision.path for decision in answer.decisions if (decision.now or "").startswith("refused")}
    assert refused == {call["path"] for call in real.calls(failed=True)} != set()
    assert answer.runs_out[0]["args"] == real.requests[0].args


def test_with_a_larger_budget_the_record_runs_out_at_the_calls_that_were_refused(lab):
    run = lab.run(select, {"alloys": ["A", "B", "C", "D", "E"]})
    assert [new["path"] for new in lab.what_if(run, budget=2).runs_out] == ["select/rate#4/assay#0"]


def test_with_a_tool_unavailable_the_agents_fallback_shows(lab, run):
    answer = lab.what_if(run, without=["assay"])
    assert {new["tool"] for new in answer.runs_out} == {"spare_assay"}
    assert (verdicts(answer)["look_up#0"], verdicts(answer)["cast#0"], called) == ("holds", "unknown", [])


def test_with_a_data_set_invalid_the_decisions_that_rest_on_it_are_named(lab, run):
    found = verdicts(lab.what_if(run, invalid=["https://data.example/dft-2024"]))
    assert (found["look_up#0"], found["rate#0/assay#0"], found["cast#0"]) == ("changes", "holds", "unsupported")


def test_a_denial_on_record_still_holds(lab):
    run = lab.run(select, {"alloys": ["NiAl"]})
    lab.deny(run.waiting)
    answer = lab.what_if(lab.resume(run), budget=0.5)
    assert (answer.counts, answer.status) == ({"holds": 3}, "failed")


def test_a_sweep_finds_where_the_decision_flips(lab, run):
    (flip,) = lab.sweep(run, "threshold", [0.0, 5.0, 10.0]).flips
    assert flip["low"] <= 7.5 < flip["high"] < flip["low"] + 0.01
    assert flip["after"] == "no world-changing call"
    assert [flip["high"] for flip in lab.sweep(run, "budget.gpu_hours", [0, 8]).flips] == [2, 4, 6]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"without": ["asay"]}, "Did you mean 'assay'"),
        ({"invalid": ["https://data.example/dft-2042"]}, "Did you mean 'https://data.example/dft-2024'"),
        ({"budget": {"gpu_hour": 1}}, "Did you mean 'gpu_hours'"),
        ({"budget": "lots"}, "not a budget"),
        ({"budget": "nan"}, "not a budget"),
        ({}, "Say what to suppose"),
    ],
)
def test_a_supposition_that_names_nothing_in_the_run_is_refused(lab, run, given, says):
    with pytest.raises(lw.BadInput, match=says):
        lab.what_if(run, **given)
