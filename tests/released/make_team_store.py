"""Writes waiting team runs, and what each ends in: python tests/released/make_team_store.py NEW_FOLDER.

Run it with the release that is to be recorded on the path.
"""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import labwarden as lw


def contract(heats, *others):
    return {
        "version": 1,
        "budget": {"gpu_hours": 100, "lab_hours": 24},
        "agents": {"operator": {"tools": [heats, *others]}},
        "tools": {heats: {"limits": {"temperature": ["300 K", "500 K"]}}},
    }


FORM = {
    "objective": "Screen catalysts",
    "budget": 6,
    "temperature_range": ["300 K", "500 K"],
    "pressure": "10 bar",
    "facility_window": ["2026-01-01T00:00", "2099-01-01T00:00"],
    "risk_cap": "Medium",
    "data_destination": "tiled://dataset/cat_run",
}


def fill(lab):
    def start(agent, **given):
        return lab.run(f"first_team:{agent}", given, seed=0)

    def approve_and_resume(run):
        lab.approve(run.waiting)
        return lab.resume(run)

    nudged = start("search", nudge={"prioritize": ["Ni"], "penalize": ["x >= 9"]}, rounds=[9, 6])
    lab.approve(approve_and_resume(nudged).waiting)
    lab.nudge(nudged, {"diversity": {"metal": 1}})

    in_words = start("search", nudge={}, rounds=[6], in_words=True)
    lab.nudge(in_words, "more iron, and hold nothing back")
    lab.answer(approve_and_resume(in_words).waiting[0], "yes")

    for title, args in (("untagged", {"x": 2.5, "metal": "Fe"}), ("misspelt", {"y": 1}), ("Ni11", None)):
        lab.board.rank(lab.board.post(title, board="metals", args=args)["id"], 1)
    board = start("search", nudge={"exclude": ["Fe"]}, rounds=[6], board="metals")

    edited = start("reviewed")
    lab.approve(edited.waiting, edit={"steps": [{"id": "a", "tool": "anneal", "args": {"temperature": 900}}]})
    approve_and_resume(lab.resume(edited))
    lab.preferences.correct("anneal", {"minutes": 20})
    under_review, approved = start("annealing"), start("reviewed")
    lab.approve(approved.waiting)

    lab.contract = contract("run_reactor")
    lab.forms.add("reactor", "labwarden.campaigns.reactor:hydrogenate")
    delegated = approve_and_resume(lab.forms.submit("reactor", FORM, seed=0))
    lab.approve(delegated.waiting)
    runs = {"nudged": nudged, "in_words": in_words, "board": board, "under_review": under_review}
    return {name: run.id for name, run in (runs | {"approved": approved, "delegated": delegated}).items()}


def finish(lab, run):
    """What it ends in, with how many further approvals and which calls."""
    import first_team

    first_team.executed.clear()
    run, asked = lab.resume(run), 0
    while run.waiting:
        asked += len(lab.approve(run.waiting))
        lab.resume(run)
    result = run.result
    if "runs" in result:  # listed as they ended, which threads decide
        result["runs"].sort(key=lambda row: row["catalyst"])
    return {"status": run.status, "result": result, "asked": asked, "executed": sorted(first_team.executed)}


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(__file__).parents[1] / "first_team.py", scratch)
        sys.path.append(scratch)
        os.chdir(scratch)
        with lw.Lab(contract("anneal", "assay"), "store") as lab:
            runs, expected = fill(lab), {}
            token = lab.people.add("keeper", ["view", "approve", "run", "steer", "admin"])
        shutil.copytree("store", target, ignore=shutil.ignore_patterns(".gitignore", "runs", "work", "*.lock"))
        for name, run in runs.items():
            with lw.Lab(store=shutil.copytree(target, name), token=token) as lab:
                expected[name] = {"run": run, "ends": finish(lab, run)}
        lines = ",\n".join(
            f" {json.dumps(name)}: {json.dumps(one)}" for name, one in {"token": token, **expected}.items()
        )
        (target / "expected.json").write_text(f"{{\n{lines}\n}}\n")
