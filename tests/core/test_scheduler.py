"""The one scheduler behind `resume --all`, the console, A2A and the workers."""

import pytest

import labwarden as lw
from labwarden.runs.scheduler import Scheduler

FLOW = """
    import labwarden as lw

    @lw.tool(effect="irreversible")
    def fire(name: str):
        if name == "jams":
            raise ConnectionError("no answer")
        return name

    @lw.agent
    async def main(name: str):
        return await fire(name)
"""
ONE_AT_A_TIME = """
    agents: {main: {autonomy: auto, tools: [fire]}}
    tools: {fire: {approvals: 0, max_concurrent: 1}}
"""


@pytest.fixture
def lab(make_lab, write):
    write("kiln.py", FLOW)
    return make_lab(ONE_AT_A_TIME)


def test_a_front_is_offered_only_its_own_runs_oldest_first(lab):
    runs = [lab.run("kiln.py:main", {"name": "a"}, campaign=name, detach=True) for name in ("ours", "theirs", "ours")]
    scheduler = Scheduler(lab._access.chain(), lambda start: start["campaign"] == "ours")
    assert scheduler.due() == [runs[0].id, runs[2].id]
    assert scheduler.go_on(runs[0].id) and scheduler.due() == [runs[2].id]


def test_a_detached_resume_leaves_the_run_to_a_worker(lab):
    run = lab.run("kiln.py:main", {"name": "a"}, detach=True)
    assert lab.resume(run, detach=True).calls() == []
    assert [due.id for due in lab.due()] == [run.id]


def test_a_run_that_another_process_has_is_left_to_it(lab):
    run = lab.run("kiln.py:main", {"name": "a"}, detach=True)
    scheduler, lock = Scheduler(lab._access.chain()), lab._store.lock(run.id)
    assert (scheduler.due(), scheduler.go_on(run.id)) == ([], False)
    lock.release()
    assert scheduler.due() == [run.id]


@pytest.fixture
def no_time_passes(monkeypatch):
    monkeypatch.setattr("labwarden.runs.scheduler.monotonic", lambda: 0.0)


def test_a_run_queued_behind_a_call_in_doubt_rests_until_that_is_settled(lab, no_time_passes):
    first, second = (lab.run("kiln.py:main", {"name": name}) for name in ("jams", "b"))
    scheduler = Scheduler(lab._access.chain())
    assert scheduler.due() == [second.id]
    assert scheduler.go_on(second.id) and scheduler.due() == []

    lab.settle(first.waiting[0], "failed")
    assert scheduler.due() == [first.id]
    assert scheduler.go_on(first.id) and scheduler.due() == [second.id]


def test_a_run_that_cannot_be_loaded_rests_until_there_is_news_of_it(lab, tmp_path, no_time_passes):
    run = lab.run("kiln.py:main", {"name": "a"}, detach=True)
    scheduler = Scheduler(lab._access.chain())
    (tmp_path / "contract.yaml").write_text("version: [")
    with pytest.raises(lw.BadInput):
        scheduler.take(run.id)
    scheduler.failed(run.id)
    assert scheduler.due() == []
    lab.pause(run)
    assert scheduler.due() == [run.id]


def test_a_run_queued_behind_a_dead_process_rests_until_that_run_lets_go(make_lab, write, cli, no_time_passes):
    dying = FLOW.replace('raise ConnectionError("no answer")', "import os; os._exit(9)")
    write("kiln.py", dying.replace("irreversible", "read"))
    lab = make_lab(ONE_AT_A_TIME)
    assert cli("run", "kiln.py:main", "--input", '{"name": "jams"}', "--contract", "contract.yaml").code == 9
    (dead,) = lab.runs()
    queued = lab.run("kiln.py:main", {"name": "b"})
    scheduler = Scheduler(lab._access.chain(), lambda start: start["chain"] == queued.id)
    assert scheduler.go_on(queued.id) and scheduler.due() == []

    lab.cancel(dead)
    assert scheduler.due() == [queued.id]
