"""The judge against a real local model. This shows that the plumbing works, and nothing about accuracy."""

import json
import os
import subprocess
import sys

from local_model import local_model  # noqa: F401
from pydantic_ai import Agent

from labwarden.locate.asking import Asker
from labwarden.locate.judge import classify_messages
from labwarden.traces import Step, Trace
from labwarden.traces.wording import MESSAGE_TYPES

# ruff: noqa: F811


def test_the_converted_model_is_coherent(local_model):
    reply = Agent(local_model.pydantic_ai()).run_sync(
        "What is the capital of France?", model_settings={"max_tokens": 16}
    )
    assert "Paris" in reply.output


def test_the_command_judges_labels_and_then_answers_from_its_cache(local_model, tmp_path):
    traces, labels = tmp_path / "run.csv", tmp_path / "labels.jsonl"
    traces.write_text(
        "run,outcome,agent,action,content\n"
        "r,fail,planner,plan,Use a cutoff of 3 eV.\n"
        "r,fail,simulator,simulate,Error: did not converge\n"
        "r,fail,analyst,report,No energy was found.\n"
    )

    def labwarden(*arguments):
        environment = os.environ | local_model.environment | {"XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "labwarden", *arguments, "--json"]
        done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    first = labwarden("locate", traces, "--judge", local_model.spec, "--save-labels", labels)
    assert first["runs"][0]["judged_by"].endswith(local_model.name), first["notes"]
    assert "Asked openai:smollm2-135m-instruct 1 questions" in first["notes"][-1]
    label = json.loads(labels.read_text())
    assert (label["step"], label["kind"]) == (first["runs"][0]["steps"][0]["index"], "model-labelled")

    second = labwarden("locate", traces, "--judge", local_model.spec)
    assert second["runs"] == first["runs"]
    assert " 0 questions" in second["notes"][-1]
    assert any("model-labelled" in note for note in labwarden("evaluate", traces, "--labels", labels)["notes"])


def test_the_model_gives_a_message_one_of_the_six_types(local_model, tmp_path):
    trace = Trace("r", [Step(0, "scout", "untyped", "message", "I will search for the paper.")])
    assert classify_messages([trace], Asker(local_model.pydantic_ai(), cache=tmp_path)) == []
    assert trace.steps[0].action in MESSAGE_TYPES
