"""Wrote approvals-1, with the first release: python tests/released/make_approvals_store.py NEW_FOLDER."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import labwarden as lw


def fill(lab):
    runs = {
        name: lab.run("first_approvals:titrate", {"volumes": volumes}, campaign=name)
        for name, volumes in [("approved", [5]), ("open", [6]), ("granted", [7, 8])]
    }
    runs["mixed"] = lab.run("first_approvals:mix")
    asked = {name: [run.id, run.waiting[0]] for name, run in runs.items()}
    lab.approve(runs["approved"].requests, runs["mixed"].requests)
    return {"token": lab.people.add("keeper", ["view", "approve", "run"]), **asked}


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copy(Path(__file__).parents[1] / "first_approvals.py", scratch)
        sys.path.append(scratch)
        os.chdir(scratch)
        with lw.Lab(store="store") as lab:
            Path("store/expected.json").write_text(json.dumps(fill(lab), indent=1) + "\n")
            lab.grants.add("pump_in", campaign="granted", calls=2, lasts="1 h")
        shutil.copytree("store", target, ignore=shutil.ignore_patterns(".gitignore", "runs", "work", "*.lock"))
