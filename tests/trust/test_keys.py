"""Every key of the contract holds something back, and the same call goes through without it."""

import copy
import datetime
import re
import typing
from pathlib import Path

import pytest
from pydantic import BaseModel
from trust import rig
from trust.rig import ANYTHING, done, enforces, hot, sim

import labwarden as lw
from labwarden.trust.contract import Contract

PAPER = "https://papers.example/1"


def agent(**rules):
    return {"agents": {"operator": {"tools": list(rig.TOOLS), **rules}}}


def tool(name, **rules):
    return {**agent(), "tools": {name: rules}}


def rule(**rule):
    return {**agent(), "escalate": [rule]}


def this_hour_in_utc():
    now = datetime.datetime.now(datetime.UTC)
    return "/".join(f"{now + datetime.timedelta(hours=offset):%Y-%m-%dT%H:%M}" for offset in (-1, 1))


DROP = object()
# The key, where it is in this contract, what to put there instead, the contract, the steps, and what stops the last.
CASES = [
    ("budget", DROP, {**agent(), "budget": {"gpu_hours": 1}}, [sim(1), sim(2)], "refused: budget"),
    ("agents", agent()["agents"], {"agents": {"analyst": {"tools": ["look"]}}}, [["look"]], "refused: unlisted-agent"),
    ("agents.operator.tools", ["look"], agent(tools=["heat"]), [["look"]], "refused: unlisted-tool"),
    ("agents.operator.autonomy", DROP, agent(autonomy="read-only"), [sim(1)], "refused: read-only"),
    ("agents.operator.autonomy", DROP, agent(autonomy="propose-only"), [sim(1)], "proposal"),
    ("agents.operator.autonomy", DROP, agent(autonomy="approval"), [["look"]], "approval"),
    ("agents.operator.max_effect", DROP, agent(max_effect="sandboxed"), [hot(400)], "refused: ceiling"),
    ("agents.operator.check_in_every", DROP, agent(check_in_every=2), [sim(1), sim(2), sim(3)], "check-in"),
    ("agents.operator.earn_after", DROP, agent(earn_after=1), [sim(1)], "proposal"),
    ("agents.operator.knobs", ["batch"], agent(knobs=["other"]), [["turn", 3]], "refused: knob"),
    (
        "agents.operator.delegates",
        ["analyst"],
        {"agents": {"operator": {"delegates": ["critic"]}, "analyst": {"tools": ["look"]}}},
        [["analyst", [["look"]]]],
        ["refused: unlisted-tool"],
    ),
    ("knobs", DROP, {**agent(knobs=["batch"]), "knobs": {"batch": [1, 2]}}, [["turn", 3]], "refused: knob"),
    ("tools", DROP, tool("look", approvals=1), [["look"]], "approval"),
    (
        "tools.heat.limits",
        DROP,
        tool("heat", limits={"temperature": ["300 K", "500 K"]}),
        [hot("300 °C")],
        "refused: limit",
    ),
    ("tools.simulate.values", DROP, tool("simulate", values={"solver": ["exact"]}), [sim(1)], "refused: value"),
    ("tools.save.paths", DROP, tool("save", paths={"path": "out"}), [["save", {"path": "out2/a"}]], "refused: path"),
    ("tools.look.uris", DROP, tool("look", uris={"uri": "https://data.example/b"}), [["look"]], "refused: uri"),
    ("tools.heat.windows", DROP, tool("heat", windows="2999-01-01T00:00/2999-01-02T00:00"), [hot(400)], "queued"),
    (
        "tools.heat.windows",
        DROP,
        tool("heat", windows="2001-01-01T00:00/2001-01-02T00:00"),
        [hot(400)],
        "refused: window",
    ),
    (
        "timezone",
        DROP,
        {**tool("heat", windows=this_hour_in_utc), "timezone": "Asia/Tokyo"},
        [hot(400)],
        "refused: window",
    ),
    (
        "tools.legacy.effect",
        "read",
        {**agent(autonomy="read-only"), "tools": {"legacy": {"effect": "reversible"}}},
        [["legacy"]],
        "refused: read-only",
    ),
    ("tools.heat.approvals", DROP, tool("heat", approvals=1), [hot(400)], "approval"),
    ("tools.heat.options", DROP, tool("heat", options=True), [hot(400)], "refused: options"),
    ("tools.heat.rate", DROP, tool("heat", rate="1/h"), [hot(400), hot(410)], "queued"),
    ("tools.heat.mode", DROP, tool("heat", mode="dry-run"), [hot(400)], {"reached": 400, "gas": "Ar"}),
    ("tools.simulate.canary", DROP, tool("simulate", canary=1), [sim(-1), sim(1)], "refused: canary"),
    ("tools.sign_in.secrets", ["KEY"], tool("sign_in", secrets=["OTHER"]), [["sign_in"]], "failed: NotDone"),
    ("escalate", DROP, rule(before="heat", when="true", do="pause"), [hot(400)], "pause"),
    ("escalate.0.before", "look", rule(before="heat", when="true", do="ask"), [hot(400)], "approval"),
    ("escalate.0.after", "look", rule(after="simulate", when="true", do="pause"), [sim(1), hot(400)], "pause"),
    ("escalate.0.when", "false", rule(before="heat", when="args.temperature > 350", do="ask"), [hot(400)], "approval"),
    ("escalate.0.do", "notify", rule(before="heat", when="true", do="abort"), [hot(400)], "failed"),
]


def changed(contract, key, value):
    contract = section = copy.deepcopy(contract)
    *outer, last = (int(part) if part.isdigit() else part for part in key.split("."))
    for part in outer:
        section = section[part]
    section.pop(last) if value is DROP else section.update({last: value})
    return contract


def as_of_now(value):
    if isinstance(value, dict):
        return {key: as_of_now(item) for key, item in value.items()}
    return value() if callable(value) else value


def what_stopped(run):
    if run.requests:
        return run.requests[0].kind
    return run.result[-1] if run.status == "completed" else {"waiting": "queued"}.get(run.status, run.status)


@pytest.mark.parametrize(("key", "instead", "contract", "steps", "stopped_by"), CASES, ids=[case[0] for case in CASES])
def test_the_key_is_what_holds_the_call_back(lab, monkeypatch, key, instead, contract, steps, stopped_by):
    monkeypatch.setenv("LABWARDEN_SECRET_KEY", "a-long-secret")
    lab.contract = {"version": 1, **as_of_now(contract)}
    assert what_stopped(rig.run(lab, *steps)) == stopped_by
    assert len(done()) == len(steps) - 1

    Path("did.jsonl").unlink(missing_ok=True)
    lab.contract = changed(lab.contract, key, instead)
    assert rig.run(lab, *steps).status == "completed"
    assert len(done()) == len(steps)


@enforces("version")
def test_a_contract_of_another_version_is_refused(write, store):
    with pytest.raises(lw.BadInput, match=r"contract\.yaml:1: version"):
        lw.Lab(write("contract.yaml", "version: 2\n"), store)


@enforces("environment")
def test_only_listed_environment_variables_are_recorded(make_lab, monkeypatch):
    monkeypatch.setenv("CLUSTER", "north")
    monkeypatch.setenv("UNLISTED", "south")
    journal = rig.run(make_lab("environment: CLUSTER"))._journal
    variables = journal.unpack(journal.start["environment"])["variables"]
    assert variables["CLUSTER"] == "north"
    assert "UNLISTED" not in variables


@enforces("tools.*.sources")
def test_what_comes_from_an_unlisted_source_never_reaches_the_agent(make_lab):
    lab = make_lab(ANYTHING + "tools: {fetch: {sources: https://papers.example}}")
    uris = [PAPER, "https://papers.example.net/1", ""]
    run = rig.run(lab, *(["fetch", {"uri": uri}] for uri in uris))
    assert run.result == [lw.Source(PAPER, "Ni3Al melts at 1668 K."), "failed: SourceRefused", "failed: SourceRefused"]
    assert [call["result"] for call in run.calls()][1:] == [None, None]


@enforces("tools.*.pins")
def test_a_pinned_source_that_has_changed_is_refused(make_lab):
    lab = make_lab(ANYTHING + f"tools: {{fetch: {{pins: {{'{PAPER}': '{lw.Source(PAPER, 'old').digest}'}}}}}}")
    asked = [(PAPER, "old"), (PAPER, "new"), (f"{PAPER}#abstract", "new")]
    run = rig.run(lab, *(["fetch", {"uri": uri, "text": text}] for uri, text in asked))
    assert run.result == [lw.Source(PAPER, "old"), "failed: SourceRefused", "failed: SourceRefused"]


def keys_of(model, prefix=""):
    for name, field in model.model_fields.items():
        yield prefix + name
        for kind, step in [(field.annotation, "."), *((item, ".*.") for item in typing.get_args(field.annotation))]:
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from keys_of(kind, prefix + name + step)


def test_every_key_has_a_test_in_which_it_holds_something_back():
    tested = {re.sub(r"\.\w+\.", ".*.", case[0]) for case in CASES}
    for file in Path(__file__).parent.glob("test_*.py"):
        for marks in re.findall(r"^@enforces\((.*)\)$", file.read_text(), re.MULTILINE):
            tested.update(re.findall(r'"(.+?)"', marks))
    assert tested == set(keys_of(Contract))


def test_every_key_is_in_the_reference():
    docs = Path(__file__).parents[2] / "docs"
    reference = (docs / "contracts.md").read_text()
    assert [key for key in keys_of(Contract) if f"| `{key.rpartition('.')[2]}` |" not in reference] == []
