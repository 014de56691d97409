"""Chat and coding logs, and the second files that go with them. The fixtures are written here."""

import json

import pytest

from labwarden.errors import BadInput
from labwarden.traces import Label, Step, Trace, read_labels, read_traces
from labwarden.traces.wording import error_in_text, message_type


def call(identifier, name, arguments):
    return {"id": identifier, "type": "function", "function": {"name": name, "arguments": arguments}}


MESSAGES = [
    {"role": "system", "content": "Be careful."},
    {"role": "user", "content": [{"type": "text", "text": "Weigh both."}]},
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [call("1", "weigh", '{"n": 1}'), call("2", "weigh", "{broken")],
    },
    {"role": "tool", "tool_call_id": "2", "content": "Error: no sample 2"},
    {"role": "tool", "tool_call_id": "1", "content": '{"grams": 3}'},
    {"role": "assistant", "content": "The answer is 3 g."},
]
LOG = """HyperAgent_org__repo-1 - INFO - Initialized tools
HyperAgent_org__repo-1 - INFO - Planner's Response: Thought: look first.
Subgoal: find the bug
HyperAgent_org__repo-1 - INFO - Inner-Navigator-Assistant's Response: Action:
result = open_file._run(path="a.py")
HyperAgent_org__repo-1 - INFO - Navigator Interpreter: Traceback (most recent call last):
FileNotFoundError: a.py
HyperAgent_org__repo-1 - INFO - Navigator->Planner: It is not there.
"""


def save(tmp_path, name, *records):
    path = tmp_path / name
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def outline(trace):
    return [(step.index, step.agent, step.action, step.error) for step in trace.steps]


def test_parallel_calls_share_their_message_and_get_their_own_results(tmp_path):
    path = save(tmp_path, "chats.jsonl", {"messages": MESSAGES, "outcome": "FAIL"}, {"messages": MESSAGES[:2]})
    failed, unknown = read_traces([path]).traces
    assert (failed.name, failed.outcome, failed.question, unknown.outcome) == (
        "chats:1",
        "fail",
        "Weigh both.",
        None,
    )
    assert [step.index for step in failed.steps] == [0, 1, 2, 2, 3, 4, 5]
    first, second = failed.steps[2:4]
    assert (first.args, first.result, first.error) == ({"n": 1}, {"grams": 3}, None)
    assert (second.args, second.error) == ({"input": "{broken"}, "Error: no sample …")


def test_a_record_of_the_wrong_shape_is_named(tmp_path):
    path = save(tmp_path, "chats.jsonl", {"messages": MESSAGES}, {"messages": [{"content": "hi"}]})
    with pytest.raises(BadInput, match="line 2: run 2 lacks the field 'role'"):
        read_traces([path])


def test_labels_and_reference_answers_stay_out_of_traces(tmp_path):
    history = [{"role": "human", "content": "Add."}, {"role": "Boss (-> Clerk)", "content": "Go."}]
    labelled = {"history": history, "is_corrected": False, "mistake_step": "1", "mistake_agent": "Boss"}
    save(tmp_path, "7.json", labelled | {"mistake_reason": "SECRET", "ground_truth": "SECRET"})
    save(tmp_path, "tau.json", [{"task_id": 4, "reward": 0.0, "traj": MESSAGES, "info": {"task": "SECRET"}}])
    traces = read_traces([tmp_path]).traces
    assert [(trace.name, trace.outcome) for trace in traces] == [("7", "fail"), ("task-4-trial-0", "fail")]
    assert outline(traces[0])[1] == (1, "Boss", "instruction", None)
    assert "SECRET" not in repr(traces)
    assert read_labels(traces)[0] == {"7": Label(1, "Boss")}


def test_agentrx_labels_count_from_one(tmp_path):
    failures = [{"failure_id": 8, "step_number": 2}, {"failure_id": 9, "step_number": 3}]
    path = save(tmp_path, "l.json", [{"trajectory_id": 4, "failures": failures, "root_cause": {"failure_id": "9"}}])
    assert read_labels([Trace("r", [], "fail", task="4")], path)[0] == {"r": Label(2)}


def test_a_label_cannot_stand_for_several_different_runs(tmp_path):
    trials = [Trace(name, [Step(0, name, "act")], "fail", task="4") for name in "ab"]
    with pytest.raises(BadInput, match="the task '4' has several failed runs"):
        read_labels(trials, save(tmp_path, "l.json", {"run": 4, "step": 0}))


def test_hyperagent_records_span_lines_and_include_interpreters(tmp_path):
    (tmp_path / "first.log").write_text(LOG)
    (trace,) = read_traces([tmp_path]).traces
    assert (trace.name, trace.task) == ("first", "org__repo-1")
    assert outline(trace) == [
        (0, "Planner", "instruction", None),
        (1, "Inner-Navigator-Assistant", "open_file", None),
        (2, "Navigator Interpreter", "report", "FileNotFoundError"),
        (3, "Navigator", "report", None),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Results\nRun;Outcome\nx-1;PASS\nx-2;0\n",
        '{"x-1": true, "x-2": "fail"}',
        '{"run": "x-1", "outcome": 1}\n{"run": "x-2", "outcome": 0}\n',
        '{"total_instances": 2, "resolved_ids": ["x-1"], "unresolved_ids": [], "empty_patch_ids": ["x-2"]}',
        '{"generated": ["x-1", "x-2"], "resolved": ["x-1"]}',
        '{"x-1": {"resolved": true}, "x-2": {"resolved": false}}',
    ],
)
def test_outcomes_come_from_a_second_file(tmp_path, text):
    for name in ("x-1", "x-2"):
        save(tmp_path, f"{name}.traj", {"trajectory": [{"action": "ls -l", "observation": ""}]})
    (tmp_path / "report.json").write_text(text)
    traces = read_traces([tmp_path], outcomes=tmp_path / "report.json").traces
    assert [(trace.outcome, trace.steps[0].action) for trace in traces] == [("pass", "ls"), ("fail", "ls")]


def test_an_outcome_file_that_matches_nothing_is_refused(tmp_path):
    chats = save(tmp_path, "chat.json", {"messages": MESSAGES})
    with pytest.raises(BadInput, match=r"names none of the runs.*'chat'"):
        read_traces([chats], outcomes=save(tmp_path, "o.json", {"other": "pass"}))


def test_outcomes_come_from_a_rule_that_fails_closed(tmp_path):
    path = save(tmp_path, "chats.jsonl", {"messages": MESSAGES}, {"messages": MESSAGES[:2]})
    for rule in ("size(errors) > 0", "steps.exists(s, has(s.args.n) && s.result.grams > 2.5)"):
        assert [trace.outcome for trace in read_traces([path], fail_when=rule).traces] == ["fail", "pass"]
    with pytest.raises(BadInput, match="cannot be decided for run 'chats:1'"):
        read_traces([path], fail_when="result.energy > 0")
    with pytest.raises(BadInput, match="is not valid"):
        read_traces([path], fail_when="erors == []")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("My plan has three parts.", "plan"),
        ("Please weigh it.", "instruction"),
        ("Searching the index.", "exploration"),
        ("```python\nx = 1\n```", "implementation"),
        ("Let me verify that.", "verification"),
        ("It is 3 g.", "report"),
    ],
)
def test_messages_fall_into_six_types(text, kind):
    assert message_type(text) == kind


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("exitcode: 2 (execution failed)", "exit code 2"),
        ("exitcode: 0", None),
        ("KeyError: 'a'", "KeyError"),
        ("Error bars are small.", None),
        ("This fixes the ValueError: see above", None),
    ],
)
def test_errors_are_told_from_talk_of_errors(text, kind):
    assert error_in_text(text) == kind


def test_custom_tool_calls_and_refusals_are_read(tmp_path):
    custom = {"id": "1", "type": "custom", "custom": {"name": "shell", "input": "ls -l"}}
    messages = [{"role": "assistant", "tool_calls": [custom]}, {"role": "assistant", "refusal": "I will not."}]
    asked, refused = read_traces(save(tmp_path, "chat.jsonl", {"messages": messages})).traces[0].steps
    assert (asked.action, asked.args, refused.content) == ("shell", {"input": "ls -l"}, "I will not.")
