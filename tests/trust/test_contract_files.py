"""Contracts as people type them, and the commands that check, test and apply them."""

import json
import random
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from trust import rig
from trust.rig import ANYTHING, done, hot, sim
from waiting import until

import labwarden as lw
from labwarden.trust.contract import json_schema
from labwarden.trust.contract_file import parse_contract

CLEAN = """version: 1
budget: {gpu_hours: 1000}
agents:
  operator:
    tools: [heat, simulate]
tools:
  heat:
    limits: {temperature: [300 K, 500 K]}
escalate:
  - after: simulate
    when: result.yield > 0.15
    do: pause
"""


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace(" K", "\u00a0K").encode(),
        CLEAN.replace("500 K", "500K").replace("1000", "1e3").encode(),
        CLEAN.replace("500 K", "226.85 degC").encode(),
        CLEAN.replace("300 K, 500 K", "26.85°C, 226.85 °C").encode(),
        CLEAN.replace("300 K, 500 K", "0300, 5e2").encode(),
    ],
)
def test_a_contract_saved_another_way_means_the_same(lab, saved):
    (path := Path("contract.yaml").absolute()).write_bytes(saved)
    lab.contract = path
    run = rig.run(lab, hot(299.9), hot(300), hot(500), hot(500.1))
    assert (done("heat"), lab.budget(run)[0]["limit"]) == ([300, 500], 1000)


SLIPS = [
    ("limits:", "limts:", "8: tools.heat.limts: unknown key. Did you mean 'limits'?"),
    ("budget:", "budgets:", "2: budgets: unknown key"),
    ("gpu_hours", "gpu_hrs", "2: budget.gpu_hrs: no tool costs"),
    ("1000", "-1", "2: budget.gpu_hours"),
    ("1000", "1,000", "2: budget"),
    ("  operator", "  opertor", "4: agents.opertor"),
    ("[heat,", "[haet,", "5: agents.operator.tools.0: there is no tool 'haet'. Did you mean 'heat'?"),
    ("  heat:", "  heta:", "7: tools.heta"),
    ("{temperature", "{temprature", "8: tools.heat.limits.temprature: the tool has no such argument"),
    ("500 K", "500 kg", "8: tools.heat.limits.temperature: kg measures [mass]"),
    ("500 K", "227 C", "8: tools.heat.limits.temperature"),
    ("500 K", "200 K", "8: tools.heat.limits.temperature: the lowest value is above the highest"),
    ("    limits", "    approvers:\n    limits", "8: tools.heat.approvers: this has no value"),
    ("    limits", "    effect: read\n    limits", "8: tools.heat.effect"),
    ("escalate:", "tools: {}\nescalate:", "9: 'tools' is given twice"),
    ("after: simulate", "after: simulat", "10: escalate.0.after"),
    ("result.", "reslt.", "11: escalate.0.when"),
    ("after:", "before:", "11: escalate.0.when"),
    ("do: pause", "do: puase", "12: escalate.0.do"),
    ("    tools: [", "\ttools: [", "5: this is not YAML"),
]


@pytest.mark.parametrize(("old", "new", "said"), SLIPS)
def test_a_slip_is_refused_with_file_line_and_field_and_nothing_is_stored(write, lab, old, new, said):
    lab.contract = write("contract.yaml", CLEAN.replace(old, new))
    with pytest.raises(lw.BadInput, match=re.escape(f"contract.yaml:{said}")):
        rig.run(lab, hot(400))
    assert not lab.store.exists


def test_a_slip_exits_with_2(write, cli, lab):
    write("contract.yaml", CLEAN.replace("500 K", "500 kg"))
    for ended in (cli(*rig.command(hot(400))), cli("contract", "check")):
        assert (ended.code, ended.err.partition(": kg")[0]) == (2, "contract.yaml:8: tools.heat.limits.temperature")
    assert not lab.store.exists


def test_a_mangled_contract_is_read_or_refused_and_never_crashes(lab):
    chance, text = random.Random(0), (Path(__file__).parents[2] / "docs/contracts.md").read_text()
    samples = [
        CLEAN,
        *(f"version: 1\n{block.replace('version: 1', '')}" for block in re.findall(r"```yaml\n(.*?)```", text, re.S)),
    ]
    pieces = [
        *":-[]{},#&*!|>'\"\n\t 0.e°\0",
        "null",
        "<<: ",
        "&a ",
        "*a",
        "!!python/object ",
        "1e999",
        ".nan",
        "9" * 400,
    ]
    for _ in range(600):
        letters = list(chance.choice(samples))
        for _ in range(chance.randint(1, 3)):
            start = chance.randrange(len(letters))
            letters[start : start + chance.choice([0, 1, 6])] = chance.choice(pieces)
        Path("mangled.yaml").write_text("".join(letters))
        try:
            assert lab.contracts.check("mangled.yaml")["ok"]
        except lw.BadInput as error:
            assert re.match(r"mangled\.yaml:\d+: ", str(error))


def test_the_shipped_schema_is_current(lab):
    assert lab.contracts.schema() == json_schema(), "write json_schema() to src/labwarden/contract.schema.json"


def test_the_schema_and_the_reader_agree_on_the_examples_in_the_docs(lab):
    docs, validator = Path(__file__).parents[2] / "docs", jsonschema.Draft202012Validator(lab.contracts.schema())
    text = (docs / "contracts.md").read_text()
    blocks = re.findall(r"```yaml\n(.*?)```", text, re.S)
    assert blocks
    for block in blocks:
        data = {"version": 1, **yaml.safe_load(block)}
        validator.validate(data)
        parse_contract(json.dumps(data))
    for old, new, _ in (SLIPS[0], SLIPS[3], SLIPS[12], SLIPS[18]):
        assert not validator.is_valid(yaml.safe_load(CLEAN.replace(old, new)))


def test_check_says_what_each_agent_may_do(make_lab, cli):
    make_lab(
        """
        agents:
          scout: {tools: [look, heat]}
          critic: {tools: [heat]}
          operator: {tools: [simulate, synthesize], check_in_every: 50}
        tools:
          synthesize: {limits: {temperature: [300 K, 500 K]}, approvals: 2}
        escalate: [{before: simulate, when: args.xx > 1, do: ask}]
        """
    )
    report = cli("contract", "check", "contract.yaml", rig.FILE, "--json").json
    may = {agent["agent"]: agent["may"] for agent in report["agents"]}
    assert may["operator"] == [
        "It may call simulate (sandboxed) without asking.",
        "It may call synthesize (irreversible) with 2 approvals: temperature must be from 300 K to 500 K.",
        "A person must let it go on after every 50 calls.",
    ]
    assert may["scout"][1] == "It may propose heat (reversible), which needs 1 approval."
    assert may["critic"][0].startswith("It lists heat, but that is refused")
    assert may["planner"][0].startswith("It is not listed")
    assert [warning.partition(": ")[2] for warning in report["warnings"]] == [
        "budget: tools cost gpu_hours, and there is no budget for it.",
        "budget: tools cost lab_hours, and there is no budget for it.",
        "escalate.0.when: simulate has no argument 'xx'.",
    ]


def test_test_shows_what_a_new_contract_would_have_changed_and_runs_nothing(make_lab, write, cli):
    lab = make_lab(ANYTHING + "tools: {heat: {limits: {temperature: [300 K, 500 K]}}}")
    rig.run(lab, hot(400), hot(480), hot(550), sim(0.1), sim(0.9), sim(0.2), "look", campaign="alloys")
    assert lab.contracts.test()["changes"] == []
    rules = """
budget: {gpu_hours: 2}
tools: {heat: {limits: {temperature: [450 K, 600 K]}}, look: {approvals: 1}}
escalate: [{after: simulate, when: result.yield > 0.5, do: pause}]
"""
    write("new.yaml", "version: 1\n" + ANYTHING + rules)
    before = (done(), lab.verify().records)
    report = cli("contract", "test", "new.yaml", "alloys", "--json").json
    assert [(one["path"].partition("/")[2], one["was"], one["would"]) for one in report["changes"]] == [
        ("heat#0", "runs", "refused"),
        ("heat#2", "refused", "runs"),
        ("simulate#1", "runs", "pauses"),
        ("simulate#2", "runs", "refused"),
        ("look#0", "runs", "asks"),
    ]
    assert (report["calls"], done(), lab.verify().records) == (7, *before)


def test_test_works_from_the_ledger_when_the_code_is_gone(make_lab, write, cli):
    lab = make_lab(ANYTHING)
    copy = write("gone.py", Path(rig.FILE).read_text())
    cli(
        "run", "gone.py:operator", "--contract", "contract.yaml", "--input", json.dumps({"steps": [hot(400), hot(410)]})
    )
    copy.unlink()
    make_lab(ANYTHING + "tools: {heat: {limits: {temperature: [0 °C, 130 °C]}, rate: 1/h}}")
    report = lab.contracts.test()
    assert [(one["path"], one["would"]) for one in report["changes"]] == [("operator/heat#1", "refused")]
    assert "cannot be loaded" in report["warnings"][0]


def test_a_live_run_ignores_its_file_until_the_contract_is_applied(make_lab, cli):
    lab = make_lab(ANYTHING)
    steps = [["furnace", {"name": "a"}], hot(600), ["furnace", {"name": "b"}], hot(600)]
    run = lab.start(rig.operator, {"steps": steps})
    until(lambda: done("furnace"))
    make_lab(ANYTHING + "tools: {heta: {approvals: 1}}")
    with pytest.raises(lw.BadInput, match="Did you mean 'heat'"):
        lab.contracts.apply(run)
    make_lab(ANYTHING + "tools: {heat: {limits: {temperature: [300 K, 500 K]}}}")
    with pytest.raises(lw.Refused, match="admin"):
        lab.acting_as(lab.people.add("ada", ["steer", "run"])).contracts.apply(run)
    Path("a").touch()
    until(lambda: "b" in done("furnace"))
    assert cli("contract", "apply", run.id, "--json").json["live"]
    Path("b").touch()
    assert (run.wait(60).result[3], done("heat")) == ("refused: limit", [600])
    assert [notice["what"] for notice in lab.notices()] == ["contract"]
    assert lab.verify(run).ok
