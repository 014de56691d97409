"""Writes a store for a newly released format: python tests/released/make_store.py NEW_FOLDER."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import labwarden as lw

CONTRACT = {
    "version": 1,
    "budget": {"gpu_hours": 100, "lab_hours": 24},
    "agents": {"operator": {"tools": ["simulate", "run_reactor", "deposit", "assay"]}},
    "tools": {"run_reactor": {"limits": {"temperature": ["300 K", "500 K"]}}, "deposit": {"approvals": 0}},
}


def fill(lab):
    waiting = lab.run("first_format:screen", {"temperatures": [400, 450, 490]}, campaign="first")
    token = lab.people.add("keeper", ["view", "approve", "run", "steer", "admin"])
    lab.answer(waiting.waiting[0], "Ni")
    lab.resume(waiting)
    fork = lab.fork(waiting, input={"temperatures": [400, 460, 490]})
    lab.export(fork, format="ro-crate", output="store/crate")
    lab.keys.rotate()
    others = {name: lab.run(f"first_format:{name}", seed=0).id for name in ("in_doubt", "converse", "optimise")}
    lab.approve(lab.inbox(others["optimise"]))
    lab.resume(others["optimise"])
    lab.board.post("Ni3Al")
    lab.preferences.correct("run_reactor", {"temperature": 440})
    lab.grants.add("run_reactor", campaign=others["converse"], calls=2, lasts="1 h", max_cost={"lab_hours": 8})
    lab.label(fork, outcome="fail", reason="Too hot.")
    Path("traces.csv").write_text("run,outcome,agent,action\na,pass,scout,search\nb,fail,scout,guess\n")
    lab.import_traces("traces.csv", campaign="outside")
    lab.seal("store/seal.json")
    ids = {"waiting": waiting.id, "request": waiting.waiting[0], "fork": fork.id, **others}
    return {"token": token, **ids, "records": lab.verify().records}


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(__file__).parents[1] / "first_format.py", scratch)  # a recorded traceback names its file
        sys.path.append(scratch)
        os.chdir(scratch)
        with lw.Lab(CONTRACT, "store") as lab:
            Path("store/expected.json").write_text(json.dumps(fill(lab), indent=1) + "\n")
        shutil.copytree("store", target, ignore=shutil.ignore_patterns(".gitignore", "runs", "work", "*.lock"))
