from pathlib import Path

SCREEN = """
    import labwarden as lw

    @lw.tool(effect="sandboxed", cost={"gpu_hours": 100}, check=lambda energy: energy < 0)
    def relax(size: int, data: str = "https://data.example/dft-2024", max_steps: int = 20) -> float:
        return -1.0 / size if max_steps > size else 1.0

    @lw.tool(effect="irreversible", rehearse=lambda energy: "no ingot")
    def cast_ingot(energy: float) -> str:
        return "ingot"

    @lw.agent(role="operator")
    async def screen() -> str:
        energies = [0.0]
        for size in (10, 30):
            try:
                energies.append(await relax(size))
            except lw.Error:
                pass
        return await cast_ingot(min(energies))
"""
TEAM = """
    @lw.tool(effect="irreversible")
    def run_reactor(temperature: Annotated[float, lw.Unit("K")]): ...

    @lw.agent
    async def overseer():
        await lw.turn_knob("exploration", 0.5, "It is stuck.")

    @lw.agent
    async def lead():
        await asyncio.gather(critic(), planner())
        await overseer()
KNOBS
        await lw.ask(f"Go on at {exploration}, until {rule}?")
"""


def test_the_page_explains_forks_and_steers_as_it_says(page, make_lab, write):
    debugging = page("debugging")
    write("screen.py", SCREEN)
    rules = "agents: {operator: {autonomy: auto, tools: [relax, cast_ingot]}}\ntools: {cast_ingot: {approvals: 0}}"
    run = make_lab("budget: {gpu_hours: 400}\n" + rules).run("screen.py:screen")
    debugging.words["RUN"] = run.id

    why, _ = debugging.commands("why RUN screen/cast_ingot#0", "graph RUN --output run.dot", codes=(0,))
    assert "screen/relax#0" in [node["id"] for node in why["nodes"]] and "digraph" in Path("run.dot").read_text()
    preview, fork, diff = debugging.commands(
        "fork RUN --failed --set relax.max_steps=60 --preview",
        "fork RUN --failed --set relax.max_steps=60",
        "diff RUN FORK",
        codes=(0,),
    )
    assert (preview["cost"]["certain"], fork["executed"]) == ({"gpu_hours": 100}, 1)
    assert diff["first_divergence"]["path"] == "screen/relax#1"
    printed = debugging.run(before=f"import labwarden as lw; lab, run = lw.Lab(), {run.id!r}")
    assert printed.splitlines() == ["{'gpu_hours': 100.0}", "1 0 1"]
    halved, without, invalid, swept = debugging.commands(
        "what-if RUN --budget 50%",
        "what-if RUN --without relax",
        "what-if RUN --invalid https://data.example/dft-2024",
        "what-if RUN --sweep budget.gpu_hours=0..400",
        codes=(0,),
    )
    assert halved["counts"] == {"holds": 3} and without["counts"]["changes"] and invalid["counts"]["changes"]
    assert [(flip["low"], flip["high"]) for flip in swept["flips"]] == [(99, 100)]

    imports = "import asyncio\nfrom typing import Annotated\nimport labwarden as lw\n"
    messages, knobs = debugging.take("python"), debugging.take("python")
    team = TEAM.replace("KNOBS", "".join(f"        {line}\n" for line in knobs.splitlines()))
    Path("team.py").write_text(imports + messages + write("team.py", team).read_text())
    rules = debugging.take("yaml") + "tools: {run_reactor: {limits: {temperature: [300 K, 500 K]}}}"
    lab = make_lab(rules)
    run = lab.run("team.py:lead")
    assert run.requests[0].fields["question"] == "Go on at 0.5, until converged?"
    debugging.words["RUN"] = run.id
    debugging.commands(
        "knob RUN",
        'knob RUN exploration 0.6 --reason "It keeps to one corner"',
        'knob RUN limit.run_reactor.temperature "450 K" --reason "The seal is worn"',
        codes=(0,),
    )
    assert {knob["name"]: knob["value"] for knob in lab.knobs(run)}["exploration"] == 0.6
