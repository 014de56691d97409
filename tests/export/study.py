"""A short study with all that an export must carry: a file, a large value, a failure, an approval and a fork."""

from pathlib import Path

import labwarden as lw

NASTY = '=HYPERLINK("x") <script>alert(1)</script> 300 °C'
CONTRACT = "budget: {gpu_hours: 20}\nagents: {operator: {tools: [relax, cast]}, analyst: {tools: relax}}"


@lw.tool(effect="sandboxed", cost={"gpu_hours": 2}, check=lambda result: result["energy"] < 0)
def relax(formula: str, steps: int = 5):
    path = lw.call().folder / f"{formula} #1.xyz"
    path.write_text(f"{formula} after {steps} steps")
    energy = 1.0 if (formula, steps) == ("Cu", 5) else -0.25 * len(formula)
    return {"energy": energy, "note": NASTY, "structure": lw.File(path), "forces": [0.125 * n for n in range(900)]}


@lw.tool(effect="irreversible", rehearse=lambda energy: "no ingot")
def cast(energy: float):
    return "ingot"


@lw.agent(role="analyst")
async def evaluate(formula: str):
    lw.label(formula)
    return (await relax(formula))["energy"]


@lw.agent(role="operator")
async def study(formulas: list[str]):
    energies = []
    for formula in formulas:
        try:
            energies.append(await evaluate(formula))
        except lw.ToolFailed:
            continue
    lw.reason("The lowest energy wins.")
    return await cast(min(energies))


def finished(lab):
    run = lab.run(study, {"formulas": ["Ni3Al", "Cu"]})
    lab.acting_as(lab.people.add("ada")).approve(run.waiting, reason=NASTY)
    assert lab.resume(run).result == "ingot"
    return run


def rewrite(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))
