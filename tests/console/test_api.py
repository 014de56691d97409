"""The routes that no page uses. The browser's tests go through the rest."""

import contextlib
import logging


def test_each_reading_gives_what_the_lab_does(owner, start, lab):
    run = start("sweep", count=3)
    for path, query, wanted in [
        ("runs", {}, [run.summary()]),
        (f"runs/{run.id}", {}, lab.status(run)),
        (f"runs/{run.id}/log", {"failed": True}, lab.log(run, failed=True)),
        (f"runs/{run.id}/why", {"path": "sweep/trial#1", "depth": 1}, lab.why(run, "sweep/trial#1", depth=1).to_json()),
        (f"runs/{run.id}/steering", {}, None),
        (f"runs/{run.id}/nudges", {}, lab.nudges(run)),
        (f"runs/{run.id}/authority", {}, lab.authority(run)),
        ("recall", {"question": "basis", "limit": 1}, lab.recall("basis", limit=1)),
        ("budget", {"campaign": "trials"}, lab.budget("trials")),
    ]:
        reply = owner.get(f"/api/{path}", params=query)
        assert reply.status_code == 200 and wanted in (None, reply.json()), path


def test_every_reading_with_no_field_answers_in_an_empty_lab_and_in_a_used_one(owner, start):
    def read_all(run):
        for path, methods in owner.get("/api/openapi.json").json()["paths"].items():
            needed = {one["name"] for one in methods.get("get", {}).get("parameters", ()) if one["required"]}
            if "get" in methods and needed <= ({"run"} if run else set()):
                yield path, owner.get(path.format(run=run)).status_code

    assert [pair for pair in read_all(None) if pair[1] != 200] == [("/api/verify", 400)]
    assert [pair for pair in read_all(start("react", temperatures=[450]).id) if pair[1] != 200] == []


def test_a_correction_a_stop_and_a_decision_can_be_made_and_read_back(owner, start):
    start("sweep", count=2)
    made = owner.post("/api/preferences/correct", json={"tool": "simulate", "set": {"cutoff": 600}}).json()
    assert owner.get("/api/preferences").json() == [made]
    assert owner.post("/api/stop", json={"reason": "a leak"}).json()["stopped"]["reason"] == "a leak"
    assert owner.post("/api/stop/lift").json() == owner.get("/api/stop").json() == {"stopped": None}
    (asked,) = start("inquire").requests
    assert owner.post(f"/api/requests/{asked.id}/answer", json={"shown": asked.shown, "value": 400}).json()["id"]
    assert [one["verdict"] for one in owner.get(f"/api/requests/{asked.id}/decisions").json()] == ["answer"]


def test_the_console_leaves_its_hosts_log_files_open(lab, tmp_path):
    handler = logging.FileHandler(tmp_path / "mine.log", "w")
    with lab.console(port=0), contextlib.closing(handler):
        handler.handle(logging.makeLogRecord({"msg": "still heard"}))
    assert (tmp_path / "mine.log").read_text() == "still heard\n"
