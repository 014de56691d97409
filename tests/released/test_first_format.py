"""format-1 is a store as the first release wrote it. Every later version must open it; never write it anew.

Its signing key and token were made for this fixture, and protect nothing.
"""

import first_format
from released.conftest import EXPECTED, FIXTURE


def test_it_verifies_whole_against_its_key_and_seal(old):
    report = old.verify(key=FIXTURE / "public.pem", seal=FIXTURE / "seal.json")
    assert (report.error, report.records, report.missing) == (None, EXPECTED["records"], [])


def test_its_fork_reads_back(old):
    fork = old.get(EXPECTED["fork"])
    assert fork.result == ["Ni", 10.0, "rehearsed"]
    calls = {call["args"]["temperature"]: call for call in fork.calls() if call["tool"] == "simulate"}
    assert {key: (call["status"], call["reused"]) for key, call in calls.items()} == {
        400: ("ok", True),
        460: ("ok", False),
        490: ("failed", True),
    }
    assert (calls[400]["label"], calls[400]["result"]["spectrum"][-1]) == ("400 K", 399 * 400)
    assert old.budget("first")[0]["spent"] == 8


def test_its_waiting_run_goes_on_and_repeats_nothing(old):
    assert [request.id for request in old.inbox(EXPECTED["waiting"])] == [EXPECTED["request"]]
    old.approve(EXPECTED["request"])
    assert old.resume(EXPECTED["waiting"]).result == ["Ni", 10.0, "ran at 450 K"]
    assert (first_format.executed, old.verify().ok) == ([("run_reactor", 450)], True)


def test_its_call_in_doubt_is_settled_and_every_kind_of_value_still_matches(old):
    (request,) = old.inbox(EXPECTED["in_doubt"])
    old.settle(request, "done")
    assert (old.resume(request.run).result, first_format.executed) == (first_format.EVERY_TAG, [])


def test_its_conversation_goes_on_from_its_last_message(old):
    old.answer(old.inbox(EXPECTED["converse"])[0], "Stop.")
    assert old.resume(EXPECTED["converse"]).result == ["Reply 3.", "Reply 5."]
    assert first_format.executed == [("model", 5)]


def test_its_study_replays_through_the_teams_own_agents(old):
    old.answer(old.inbox(EXPECTED["optimise"])[0], "Yes.")
    assert (old.resume(EXPECTED["optimise"]).result, first_format.executed) == ("pH 7", [])


def test_what_people_told_the_lab_reads_back(old):
    assert [card["title"] for card in old.board.list()] == ["Ni3Al"]
    assert [preference["set"] for preference in old.preferences.list()] == [{"temperature": 440}]
    assert [(grant.tool, grant.max_calls) for grant in old.grants.list()] == [("run_reactor", 2)]
    assert [label["reason"] for label in old.labels()] == ["Too hot."]
    assert [(run.trace.name, run.trace.outcome) for run in old.locate("outside").runs] == [("a", "pass"), ("b", "fail")]
    assert len(old.keys.list()) == 2


def test_its_crate_verifies(old):
    assert old.verify_export(FIXTURE / "crate", key=FIXTURE / "public.pem").ok


def test_its_fork_can_be_forked(old):
    fork = old.fork(EXPECTED["fork"], input={"temperatures": [400, 460, 470]})
    assert (fork.status, first_format.executed) == ("completed", [("simulate", 470)])
