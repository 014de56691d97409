"""The science team searches for the best buffer, with a made-up assay."""

import labwarden as lw
from labwarden import team


@lw.tool(effect="sandboxed", cost={"cpu_hours": 1})
def assay(ph: float, buffer: str) -> dict:
    return {"activity": 10 - (ph - 7.5) ** 2 - (buffer == "tris")}  # your own code goes here


@lw.agent(role="operator")
async def optimise() -> str:
    goal = team.Goal(objective="Most activity", tool="assay", measure="activity", direction="max")
    candidates = [
        team.Candidate(name=f"{buffer} pH {n / 2}", args={"ph": n / 2, "buffer": buffer}, tags=[buffer])
        for buffer in ("tris", "hepes")
        for n in range(8, 21)
    ]
    study = team.Study(goal, candidates, [assay], board="main")
    await study.search(evaluations=18)
    return (await study.summarize()).best[0].name


if __name__ == "__main__":
    lab = lw.Lab()
    run = lab.run(optimise, seed=0)  # waits, with a schedule to approve
    lab.approve(run.waiting)
    print(lab.resume(run).result)  # hepes pH 7.5
