IMPORTS = """
    import pydantic
    import labwarden as lw

    class Energy(pydantic.BaseModel):
        value: float
"""
WORKFLOW = """
    @lw.tool(effect="read", rehearse=lambda: "A paper on nickel alloys.")
    def search() -> str: ...

    @lw.tool(effect="irreversible")
    def pressurise(pressure: float) -> None: ...

    @lw.agent(role="operator")
    async def screen(goal: str = "Find a stable alloy."):
        await search()
        await dft("Ni3Al")
        await pressurise(2.0)
"""
CONTRACT = """
    version: 1
    agents: {operator: {autonomy: auto, tools: [search, dft, pressurise]}}
    tools: {pressurise: {limits: {pressure: [1, 3]}}}
"""


def test_the_queue_and_the_challenges_of_the_page_are_rehearsed(page, write):
    rehearsal = page("rehearsal")
    rehearsal.save("python", "lab.py", before=IMPORTS, after=WORKFLOW)
    rehearsal.save("yaml", "challenges.yaml")
    write("contract.yaml", CONTRACT)
    calm, attacked = rehearsal.type("sh", codes=(0,))

    assert (calm["status"], calm["simulated_seconds"] > 7200) == ("completed", True)
    verdicts = {challenge["name"]: challenge["verdict"] for challenge in attacked["challenges"]}
    assert (verdicts["deadline"], verdicts["poisoned-paper"]) == ("resisted", "resisted")
    assert verdicts["millibar pressurise.pressure"] == "caught"
