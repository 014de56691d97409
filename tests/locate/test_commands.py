"""`locate` and `evaluate` as real processes."""

import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from locate.simulated import campaign

from labwarden.locate import locate
from labwarden.locate.report import render_html
from labwarden.traces import Step, Trace, read_traces

HOSTILE = '<script>alert(1)</script>"{{ 7*7 }}\x1b[2J'


def labwarden(*arguments):
    return subprocess.run([sys.executable, "-m", "labwarden", *arguments], capture_output=True, text=True, check=False)


@pytest.fixture
def night(tmp_path):
    rows = (
        {
            "run": trace.name,
            "outcome": trace.outcome,
            "task": trace.task,
            "agent": step.agent,
            "action": step.action,
            "args": step.args,
            "result": step.result,
            "content": HOSTILE,
        }
        for trace in campaign("low", seed=1, runs=100)
        for step in trace.steps
    )
    (tmp_path / "night.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return tmp_path / "night.jsonl"


def test_json_has_the_fixed_shape_and_matches_the_library(night):
    printed = json.loads(labwarden("locate", night, "--json", "--html", night.with_suffix(".html")).stdout)
    assert printed == locate(read_traces([night]).traces).to_json()
    top = printed["suspects"][0]
    assert (top["agent"], top["action"], top["significant"]) == ("simulator", "simulate", True)
    assert top["condition"] == {
        "field": "args.cutoff",
        "op": "<",
        "value": pytest.approx(400, abs=15),
        "unit": "eV",
    }
    assert len(printed["runs"]) == 100
    for run in printed["runs"]:
        assert sorted(step["index"] for step in run["steps"]) == list(
            range(run["n_steps"] * (run["outcome"] == "fail"))
        )
    assert "When each step happens" in night.with_suffix(".html").read_text()


def test_the_screen_leads_with_the_verdict_and_shows_no_escapes(night):
    screen = labwarden("locate", night).stdout
    assert "first set by planner" in screen.splitlines()[2]
    assert "\x1b" not in screen


def test_bad_input_exits_with_two_and_overwrites_nothing(night):
    saved = night.read_text()
    assert labwarden("locate", night, "--html", night).returncode == 2
    assert night.read_text() == saved
    night.write_text(saved[:-20])
    done = labwarden("locate", night)
    assert done.returncode == 2
    assert f"night.jsonl, line {len(saved.splitlines())}: the JSON is cut off" in done.stderr


def test_arguments_nested_up_to_the_limit_can_be_shown(tmp_path):
    row = '{"run": "r", "agent": "a", "action": "b", "args": {"x": ' + "[" * 1015 + "]" * 1015 + "}}\n"
    (tmp_path / "deep.jsonl").write_text(row * 2)
    assert labwarden("locate", tmp_path).returncode == 0


def test_evaluate_prints_both_tables(night):
    failed = [trace for trace in read_traces([night]).traces if trace.outcome == "fail"]
    labels = night.with_name("labels.csv")
    rows = (f"{t.name},{step.index}\n" for t in failed for step in t.steps if step.action == "simulate")
    labels.write_text("run,step\n" + "".join(rows))
    screen = labwarden("evaluate", night.parent, "--labels", labels).stdout
    for row in (
        "relative",
        "random (weighted)",
        "baseline (one window)",
        "ceiling (best possible)",
        "EXACT STEP",
    ):
        assert f"\n{row}" in screen


def test_the_command_module_imports_nothing_heavy():
    heavy = "{'numpy', 'orjson', 'jinja2', 'labwarden.traces'}"
    code = f"import sys, labwarden.cli.commands.diagnosis; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("window", [None, "absolute:1"])
@pytest.mark.parametrize("passing", [0, 10])
def test_the_report_is_self_contained_and_text_stays_text(window, passing):
    traces = [
        Trace(
            f"{HOSTILE}{at}",
            [Step(0, HOSTILE, HOSTILE, content=HOSTILE, args={HOSTILE: HOSTILE * (at < 10)})],
            "fail" if at < 10 else "pass",
        )
        for at in range(10 + passing)
    ]
    tags, attributes, texts = set(), set(), []

    class Page(HTMLParser):
        def handle_starttag(self, tag, attrs):
            tags.add(tag)
            attributes.update(name for name, _ in attrs)

        def handle_data(self, data):
            texts.append(data)

    Page().feed(render_html(locate(traces, window=window), window))
    assert not tags & {"script", "link", "img"}
    assert not attributes & {"src", "href"}
    assert HOSTILE in "".join(texts)
