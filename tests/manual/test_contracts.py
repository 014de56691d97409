import textwrap
from pathlib import Path

import labwarden as lw

TOOLS = """
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]


class Settings(BaseModel):
    power: Annotated[float, lw.Unit("W")]


@lw.tool(effect="sandboxed")
def simulate(temperature: Kelvin):
    return {"yield_delta": 0.2}


@lw.tool(effect="irreversible")
def run_reactor(temperature: Kelvin):
    Path("token").write_text(lw.call().credential)


@lw.tool(effect="sandboxed")
def deposit(settings: Settings, gas: str, output: str, target: str):
    return "deposited"


@lw.tool(effect="irreversible", cost={"lab_hours": 2})
def anneal(temperature: Kelvin):
    return "annealed"


@lw.tool(effect="irreversible")
def quench(medium: str):
    return f"quenched in {medium}"


@lw.agent(role="operator")
async def call(tool: str, args: dict):
    try:
        return await globals()[tool](**args)
    except lw.Refused as refusal:
        return refusal.code
"""


def test_the_page_on_contracts_goes_as_it_says(page, store):
    contracts = page("contracts", until="Notifications")
    choosing = textwrap.indent(contracts.take("python"), "    ")
    Path("flow.py").write_text(f"{TOOLS}\n\n@lw.agent\nasync def offer():\n{choosing}    return result\n")
    contracts.save("yaml", "whole.yaml")
    contracts.save("yaml", "radius.yaml", before="version: 1\nagents: {operator: {tools: [deposit]}}\n")

    def run(tool, contract=None, campaign=None, **args):
        return lw.Lab(contract, store).run("flow.py:call", {"tool": tool, "args": args}, campaign=campaign)

    assert run("simulate", "whole.yaml", temperature=400).status == "paused"
    assert run("run_reactor", "whole.yaml", temperature="300 °C").result == "limit"
    within = {"settings": {"power": "1 kW"}, "gas": "Ar", "output": "staging/a", "target": "s3://lab-data/staging/a"}
    changes = [{}, {"settings": {"power": 2001}}, {"gas": "H2"}, {"output": "a"}, {"target": "s3://lab-data/staging2"}]
    ends = [run("deposit", "radius.yaml", **within | change).result for change in changes]
    assert ends == ["deposited", "limit", "value", "path", "uri"]

    with lw.Lab(store=store) as lab:
        offered, heating = lab.run("flow.py:offer"), run("run_reactor", temperature=450)
        lab.approve(offered.waiting, pick=2)
        assert lab.resume(offered).result == "quenched in oil"
        lab.approve(heating.waiting)
        Path("public.pem").write_bytes((lab.store.folder / "public.pem").read_bytes())
        lab.resume(heating)
        before = "import labwarden as lw; token = open('token').read()"
        assert contracts.run(before=before, after="print(claims['run'])").strip() == heating.id

        narrowing = textwrap.indent(contracts.take("python"), "    ")
        Path("narrow.py").write_text(f"{TOOLS}\n\n@lw.agent\nasync def hot():\n{narrowing}    await anneal(960)\n")
        assert "above the limit of 950 K" in lab.run("narrow.py:hot").error

        ada, _ = contracts.commands("people add ada --scope view,approve --for '90 d'", "people revoke ada")
        assert (ada["scopes"], len(lab.people.list())) == (["view", "approve"], 1)
        waiting = [run("anneal", campaign="alloys", temperature=900) for _ in range(2)]
        batch, _ = contracts.type("sh")
        assert [request["run"] for request in batch] == [one.id for one in waiting]
        assert run("anneal", campaign="alloys", temperature=950).result == "annealed"
