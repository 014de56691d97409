import json
from pathlib import Path

from local_model import local_model  # noqa: F401
from locate.simulated import campaign

FROM_PYTHON = """\
import labwarden as lw

found = lw.Lab().locate("night.jsonl")  # or lab.locate(run, by="evaluate")
print(found.verdict, found.suspects[0].condition, found.to_json().keys())
"""


def test_the_cause_is_named_as_shown_and_a_judge_labels_a_run(page, write, local_model, tmp_path):  # noqa: F811
    manual = page("localization", until="Testing an answer in forks")
    rows = (
        {"run": trace.name, "outcome": trace.outcome, "task": trace.task}
        | {name: getattr(step, name) for name in ("agent", "action", "args", "result")}
        for trace in campaign("low", seed=1)
        for step in trace.steps
    )
    write("night.jsonl", "\n".join(map(json.dumps, rows)))
    (found,) = manual.type()
    assert found["verdict"] in manual.path.read_text()
    assert manual.run(0, after=FROM_PYTHON).startswith(found["verdict"])

    Path("traces").mkdir()
    write("traces/run.csv", "run,outcome,agent,action\nr,fail,planner,plan\nr,fail,simulator,simulate\n")
    manual.words["PROVIDER:MODEL"] = local_model.spec
    manual.command(
        *["locate", "traces/", "--judge", "PROVIDER:MODEL", "--max-cost", "2", "--save-labels", "labels.jsonl"],
        env=local_model.environment | {"XDG_CACHE_HOME": str(tmp_path)},
    )
    assert json.loads(Path("labels.jsonl").read_text())["kind"] == "model-labelled"
