import base64
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from agent2agent.wire import Caller, little_server, message, ours, result, state
from waiting import until

EVERY_SCOPE = ["tasks.start", "tasks.read", "tasks.cancel", "tasks.push", "artifacts.read"]


def file_part(name, content, media_type="text/plain"):
    return {"raw": base64.b64encode(content).decode(), "filename": name, "mediaType": media_type}


def statuses(events):
    return [event["statusUpdate"] for event in events if "statusUpdate" in event]


def test_a_task_is_a_recorded_run_on_every_binding_and_version(serve, lab):
    caller = serve()
    task = caller.send(message("predict", {"temperature": "176.85 °C"}))
    assert (state(task), result(task)) == ("COMPLETED", {"temperature": 450, "fraction": 0.45})
    assert [row["tool"] for row in lab.log(task["id"])] == ["simulate"]
    assert lab.get(task["id"])._journal.start["by"] == "a2a-client"

    rest = caller.http.post("/message:send", json={"message": message("greet", "Ada")}).json()["task"]
    assert result(rest) == result(caller.http.get(f"/tasks/{rest['id']}").json()) == "Hello, Ada"

    del caller.http.headers["A2A-Version"]
    old = {"kind": "message", "messageId": "m", "role": "user", "metadata": {"skill": "greet"}}
    task = caller.call("message/send", message={**old, "parts": [{"kind": "text", "text": "Bo"}]})
    assert (task["status"]["state"], result(task)) == ("completed", "Hello, Bo")
    assert state(caller.http.get(f"/v1/tasks/{task['id']}").json()) == "COMPLETED"
    assert lab.verify().ok


def test_the_card_gives_schemas_limits_and_the_record_of_past_tasks(serve, make_lab):
    lab = make_lab("""
        budget: {gpu_hours: 10}
        agents: {operator: {tools: [simulate]}}
        tools: {simulate: {limits: {temperature: [300 K, 500 K]}}}
    """)
    caller = serve("version: '2.1'\nskills: {predict: {quality: within 5% of experiment, limits: gas only}}", lab=lab)
    caller.send(message(None, {"temperature": 400}))
    refused = caller.send(message(None, {"temperature": 900}))
    assert state(refused) == "REJECTED"
    assert "500 K" in refused["status"]["message"]["parts"][0]["text"]

    card = Caller(caller.url).http.get("/.well-known/agent-card.json").json()
    assert (card["version"], [skill["id"] for skill in card["skills"]]) == ("2.1", ["predict"])
    assert card["skills"][0]["description"] == "Predict the yield at a temperature."
    skill = card["capabilities"]["extensions"][0]["params"]["skills"]["predict"]
    assert skill["input_schema"]["properties"]["temperature"]["unit"] == "K"
    assert "fraction" in skill["output_schema"]["$defs"]["Yield"]["properties"]
    assert (skill["quality"], skill["record"]) == (
        "within 5% of experiment",
        {"completed": 1, "failed": 1, "cancelled": 0},
    )
    assert skill["limits"]["tool_limits"] == {"simulate": {"temperature": ["300 K", "500 K"]}}
    assert (skill["limits"]["stated"], skill["limits"]["budget"]) == ("gas only", {"gpu_hours": 10})


def test_a_stream_has_all_progress_and_partial_results_in_order(serve):
    caller = serve()
    events = list(caller.stream("SendStreamingMessage", message=message("predict", {"temperature": 400, "steps": 20})))
    fractions = [ours(update)["progress"]["fraction"] for update in statuses(events) if ours(update)]
    assert fractions == [step / 20 for step in range(1, 21)]
    pieces = [event["artifactUpdate"]["artifact"]["parts"][0] for event in events if "artifactUpdate" in event]
    assert [piece["data"] for piece in pieces[:-1]] == [{"step": step} for step in range(2, 21, 2)]
    assert state(events[-1]["statusUpdate"]) == "COMPLETED"
    final, partial = caller.get(events[0]["task"])["artifacts"]
    assert partial["parts"] + final["parts"] == pieces


def test_delegated_sub_tasks_are_reported_with_their_failures(serve):
    caller = serve()
    events = list(caller.stream("SendStreamingMessage", message=message("batch", {"values": [2, -1]})))
    seen = [(one["id"], one["state"]) for update in statuses(events) if (one := ours(update).get("subtask"))]
    first, second = "batch/_check#0", "batch/_check#1"
    assert seen == [(first, "working"), (first, "completed"), (second, "working"), (second, "failed")]
    assert ours(caller.get(events[0]["task"]))["subtasks"][1]["error"] == "it did not converge"


def test_a_repeated_message_id_makes_no_second_task(serve, lab):
    caller, sent = serve(), message("greet", "Ada")
    task = caller.send(sent)
    assert caller.send(sent) == task
    assert "another message" in caller.error("SendMessage", message={**sent, "parts": [{"text": "Bo"}]})["message"]
    assert len(lab.runs()) == 1
    assert Caller(caller.url, lab.people.add("eve", EVERY_SCOPE)).send(sent)["id"] != task["id"]


def test_the_caller_answers_questions_and_a_wrong_answer_leaves_them_open(serve, lab):
    caller = serve()
    task = caller.send(message("clarify"))
    assert (state(task), task["status"]["message"]["parts"][0]["text"]) == ("INPUT_REQUIRED", "Which cutoff?")
    assert caller.error("SendMessage", message=message(None, "high", taskId=task["id"]))["code"] == -32602
    answer = message(None, "520", taskId=task["id"])
    assert ours(caller.send(answer)["status"]["message"])["question"]["choices"] == ["PBE", "RPBE"]
    assert state(caller.send(answer)) == "INPUT_REQUIRED"  # a repeat does not answer the next question
    done = caller.send(message(None, "RPBE", taskId=task["id"]))
    assert result(done) == {"cutoff": 520, "functional": "RPBE"}
    said = [one["parts"][0].get("text") for one in done["history"][1:]]
    assert said == ["Which cutoff?", "520", "Which functional?", "RPBE"]
    caller.stop()
    assert serve().get(task) == done


def test_only_a_person_at_the_lab_can_approve(serve, lab, tmp_path):
    url, token = serve().url, lab.people.add("mallory", [*EVERY_SCOPE, "approve"])
    caller = Caller(url, token)
    task = caller.send(message("synthesize", {"folder": str(tmp_path)}))
    assert state(task) == "AUTH_REQUIRED"
    assert caller.error("SendMessage", message=message(None, "approve", taskId=task["id"]))["code"] == -32004
    (request,) = lab.inbox()
    with pytest.raises(Exception, match="someone else must decide"):
        lab.acting_as(token).approve(request)
    updates = caller.stream("SubscribeToTask", id=task["id"])
    assert state(next(updates)["task"]) == "AUTH_REQUIRED"
    assert not (tmp_path / "heated").exists()
    lab.approve(request)
    assert [state(update) for update in statuses(updates)] == ["WORKING", "COMPLETED"]
    assert (tmp_path / "heated").read_text() == "x"


@pytest.mark.parametrize("by", ["the caller", "the lab"])
def test_cancelling_a_task_that_waits_for_input_withdraws_it_everywhere(serve, lab, by):
    caller = serve()
    task = caller.send(message("clarify"))
    dropped = caller.stream("SubscribeToTask", id=task["id"])
    next(dropped), dropped.close()
    streams = [caller.stream("SubscribeToTask", id=task["id"]) for _ in range(2)]
    assert [next(stream)["task"] for stream in streams] == [task, task]  # a reconnect gets the current state
    if by == "the caller":
        assert state(caller.call("CancelTask", id=task["id"])) == "CANCELED"
    else:
        lab.cancel(task["id"])
    for stream in streams:
        assert [update["status"] for update in statuses(stream)] == [caller.get(task)["status"]]
    assert state(caller.get(task)) == "CANCELED"
    assert lab.get(task["id"]).status == "cancelled"
    assert [request.state for request in lab.inbox(everything=True)] == ["withdrawn"]
    assert caller.error("SendMessage", message=message(None, "520", taskId=task["id"]))["code"] == -32004
    assert caller.error("CancelTask", id=task["id"])["code"] == -32002


def test_files_go_in_and_out_and_large_ones_by_address(serve, lab):
    caller = serve()
    task = caller.send(message("copy", file_part("../../POSCAR.txt", b"Ni Cu\n")))
    data, output = task["artifacts"][0]["parts"]
    assert (data["data"]["name"], base64.b64decode(output["raw"])) == ("POSCAR.txt", b"Ni Cu\n")
    assert str(lab.store.folder) not in json.dumps(task)
    large = caller.send(message("copy", file_part("a.txt", b"12345678"), {"copies": 200_000}))
    url = large["artifacts"][0]["parts"][1]["url"]
    assert caller.http.get(url).content == b"12345678" * 200_000
    assert Caller(caller.url).http.get(url).status_code == 401
    assert Caller(caller.url, lab.people.add("eve", EVERY_SCOPE)).http.get(url).status_code == 404


def test_a_message_that_does_not_fit_gets_the_protocols_error_and_stores_nothing(serve, lab, write):
    caller = serve("skills: {copy: {accepts: [text/*, image/png]}, greet: , predict: }")
    private, text = str(write("private.txt", "ours")), file_part("a.txt", b"x")
    for code, words, sent in [
        (-32005, "takes no files", message("greet", text)),
        (-32005, "takes files of the types", message("copy", file_part("a.pdf", b"%PDF-1.7", "application/pdf"))),
        (-32005, "and is not", message("copy", file_part("a.png", b"plain words", "image/png"))),
        (-32005, "and is not", message("greet", {"text": "Ada", "mediaType": "image/png"})),
        (-32005, "fetches no addresses", message("copy", {"url": f"{caller.url}/a.txt"})),
        (-32602, "would name a file", message("copy", {"source": private})),
        (-32602, "would name a file", message("copy", text, {"more": {"a": [private]}})),
        (-32602, "would name a file", message("copy", json.dumps({"source": private}))),
        (-32602, "copies", message("copy", text, {"copies": "many"})),
        (-32602, "temperature", message("predict", {"temperature": "3 kg"})),
        (-32602, "Did you mean 'predict'", message("predikt", {"temperature": 400})),
        (-32602, "no skill", message("_check", {"value": 1})),
        (-32602, "Name a skill", message(None, {"pressure": 1})),
        (-32602, "ROLE_USER", message("greet", "Ada", role="ROLE_AGENT")),
        (-32001, "no task", message(None, "Ada", taskId="lab")),
    ]:
        error = caller.error("SendMessage", message=sent)
        assert error["code"] == code and words in error["message"], error
    only_images = {"acceptedOutputModes": ["image/png"]}
    assert caller.error("SendMessage", message=message("greet", "Ada"), configuration=only_images)["code"] == -32005
    assert lab.runs() == [] and not (lab.store.folder / "uploads").exists()


def test_tasks_are_listed_newest_first_in_pages_and_by_filter(serve):
    caller = serve()
    made = [caller.send(message("greet", "Ada", contextId=f"c{number % 2}"))["id"] for number in range(5)]
    failed = caller.send(message("broken"))
    first = caller.call("ListTasks", pageSize=4)
    second = caller.call("ListTasks", pageSize=4, pageToken=first["nextPageToken"])
    assert [task["id"] for task in first["tasks"] + second["tasks"]] == [failed["id"], *reversed(made)]
    assert (first["totalSize"], second["nextPageToken"]) == (6, "")
    assert [task["id"] for task in caller.call("ListTasks", contextId="c1")["tasks"]] == [made[3], made[1]]
    assert [task["id"] for task in caller.call("ListTasks", status="TASK_STATE_FAILED")["tasks"]] == [failed["id"]]


def test_push_notifications_go_only_to_allowed_addresses(serve, lab):
    heard = []

    def receive(path, headers, body):
        heard.append((path, headers["Authorization"], body))
        return (503 if len(heard) == 1 else 200), {}

    with little_server(receive) as hooks:
        caller = serve(f"push_to: {hooks}/allowed")
        for url in (f"{hooks}/allowed-not", f"{hooks}/allowed/../other", f"{hooks}/allowed/%2e%2e/other"):
            push = {"taskPushNotificationConfig": {"url": url}}
            assert caller.error("SendMessage", message=message("greet", "Ada"), configuration=push)["code"] == -32602
        assert lab.runs() == []
        config = {"url": f"{hooks}/allowed/1", "authentication": {"scheme": "Bearer", "credentials": "hook-secret"}}
        caller.send(message("greet", "Ada"), taskPushNotificationConfig=config)
        until(lambda: "COMPLETED" in str(heard))
        assert {row[:2] for row in heard} == {("/allowed/1", "Bearer hook-secret")}
        assert [next(iter(row[2])) for row in heard[1:]] == ["task", "artifactUpdate", "statusUpdate"]
        assert not any("hook-secret" in record.body for record in lab._store.read("lab"))

        waiting = caller.send(message("clarify"))
        made = caller.call("CreateTaskPushNotificationConfig", taskId=waiting["id"], id="a", **config)
        assert caller.call("GetTaskPushNotificationConfig", taskId=waiting["id"], id="a") == made
        assert caller.call("ListTaskPushNotificationConfigs", taskId=waiting["id"])["configs"] == [made]
        caller.post("DeleteTaskPushNotificationConfig", taskId=waiting["id"], id="a")
        assert caller.error("GetTaskPushNotificationConfig", taskId=waiting["id"], id="a")["code"] == -32001


def test_tasks_survive_kill_9(serve_process, lab, tmp_path, write):
    heard = []
    with little_server(lambda path, headers, body: (200, heard.append(body))) as hooks:
        settings = ("--settings", write("a2a.yaml", f"push_to: {hooks}"))
        caller, sent = serve_process(*settings), message("slow", {"folder": str(tmp_path)})
        working = caller.send(sent, returnImmediately=True, taskPushNotificationConfig={"url": hooks})
        asking = caller.send(message("clarify"))
        until((tmp_path / "holding").exists)
        until(lambda: lab.log(working["id"]))
        caller.process.kill(), caller.process.wait()

        caller = serve_process(*settings)
        assert caller.get(asking) == asking
        (tmp_path / "go").touch()
        until(lambda: "COMPLETED" in str(heard))  # with no request to prompt it
        assert (caller.send(sent)["id"], result(caller.get(working))) == (working["id"], "released")
        assert (tmp_path / "prepared").read_text() == "x"
        caller.send(message(None, "400", taskId=asking["id"]))
        assert state(caller.send(message(None, "PBE", taskId=asking["id"]))) == "COMPLETED"

        (tmp_path / "go").unlink()
        with ThreadPoolExecutor() as pool:
            blocked = pool.submit(caller.post, "SendMessage", message=message("slow", {"folder": str(tmp_path)}))
            until(lambda: len(lab.runs()) == 3)
            caller.process.terminate()
            assert blocked.result().status_code == 503
        assert "Traceback" not in caller.process.communicate(timeout=60)[1]
        assert [run.status for run in lab.runs()] == ["completed", "completed", "running"]
        assert lab.verify().ok
