"""approvals-1 holds approvals, an open request and a grant as the first release wrote them. Never write it anew.

Its signing key and token were made for this fixture, and protect nothing.
"""

import json
import shutil
import time
from pathlib import Path

import first_approvals
import pytest

import labwarden as lw

FIXTURE = Path(__file__).with_name("approvals-1")
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def old(tmp_path, monkeypatch):
    folder = shutil.copytree(FIXTURE, tmp_path / "old")
    (folder / "signing.key").chmod(0o600)  # git does not keep this
    Path("protocol.txt").write_text("slowly\n")
    first_approvals.executed.clear()
    with lw.Lab(store=folder, token=EXPECTED["token"]) as lab:
        clock = time.time
        behind = clock() - lab.grants.list()[0].given - 60
        monkeypatch.setattr(time, "time", lambda: clock() - behind)  # the grant is still in force
        yield lab


def test_approvals_open_requests_and_grants_still_count(old):
    run, request = EXPECTED["open"]
    assert old.resume(run).waiting == [request]
    old.approve(request)
    assert [old.resume(EXPECTED[name][0]).result for name in ("approved", "open", "granted")] == [[5], [6], [7, 8]]
    assert old.verify().ok


@pytest.mark.parametrize("name", ["approved", "open", "granted"])
def test_none_of_them_outlives_the_tool_that_it_was_for(old, monkeypatch, name):
    run, request = EXPECTED[name]
    monkeypatch.setattr(first_approvals.pump_in, "version", "thousandfold")
    (again,) = old.resume(run).requests
    assert again.id != request
    assert "to thousandfold" in again.why[0]
    assert first_approvals.executed == []


def test_a_grant_s_later_calls_are_asked_about_once_the_tool_has_changed(old, monkeypatch):
    run, _ = EXPECTED["granted"]
    monkeypatch.setattr(first_approvals.pump_in, "version", "thousandfold")
    old.approve(old.resume(run).requests)
    (later,) = old.resume(run).requests
    assert (later.args["ml"], first_approvals.executed) == (8, [7])


def test_a_run_replays_what_it_did_with_the_units_of_its_day(old):
    assert old.resume(EXPECTED["mixed"][0]).result == [314, "arguments", 1]
