"""The workflows of the store in released/team-1. Its runs name this module, so it must not change."""

import json
from typing import Annotated

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import labwarden as lw
from labwarden import team

executed = []


@lw.tool(effect="sandboxed", version="1", cost={"gpu_hours": 1})
def assay(x: float, metal: str) -> dict:
    executed.append(["assay", x, metal])
    return {"yield": 100 - (x - 4.3) ** 2 - 30 * (metal == "Fe")}


@lw.tool(effect="sandboxed", version="1", cost={"gpu_hours": 1})
def anneal(temperature: Annotated[float, lw.Unit("K")], minutes: int = 10) -> float:
    executed.append(["anneal", temperature, minutes])
    return temperature + minutes


def reads_words(messages, info):
    return ModelResponse([TextPart(json.dumps({"answer": {"prioritize": ["Fe"], "reserve": {}}}))])


reader = lw.model(FunctionModel(reads_words), name="reader")


@lw.agent(role="operator", version="1")
async def search(nudge: dict, rounds: list[int], board: str | None = None, in_words: bool = False) -> list:
    goal = team.Goal(objective="Most yield", tool="assay", measure="yield", direction="max")
    candidates = [
        team.Candidate(name=f"{metal}{x}", args={"x": x, "metal": metal}, tags=[metal])
        for metal in ("Ni", "Fe")
        for x in range(12)
    ]
    study = team.Study(goal, candidates, [assay], board=board, model=reader if in_words else None)
    for evaluations in rounds:
        await study.search(team.Nudge(**nudge), batch=3, evaluations=evaluations)
    return sorted(one.name for one in study.observations)


@lw.agent(role="operator", version="1")
async def annealing() -> list:
    """Its first draft is past a limit and lacks the control, so the Planner mends one step and adds another."""
    cold, *others = (team.Candidate(name=f"{t} K", args={"temperature": t}) for t in (300, 400, 600))
    goal = team.Goal(objective="Hardest", tool="anneal", direction="max", control=cold)
    study = team.Study(goal, others, [anneal])
    outcome = await study.carry_out(await study.recommend(2))
    return [outcome.report.plan, sorted([one.name, one.value] for one in study.observations)]


@lw.agent(role="operator", version="1")
async def reviewed() -> list:
    plan = await team.review({"steps": [{"id": "a", "tool": "anneal", "args": {"temperature": 350}}]}, tools=[anneal])
    return [step.result for step in (await team.operator(plan, [anneal])).steps]
