"""team-1 holds team runs that waited under the first release, and what that release made of each. Never write it anew.

Its signing key and token were made for this fixture, and protect nothing.
"""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest
from released.make_team_store import finish

import labwarden as lw

FIXTURE = Path(__file__).with_name("team-1")
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def old_team(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "old")
    (folder / "signing.key").chmod(0o600)  # git does not keep this
    with lw.Lab(store=folder, token=EXPECTED["token"]) as lab:
        yield lab


@pytest.mark.parametrize("name", [name for name in EXPECTED if name != "token"])
def test_a_waiting_run_keeps_its_approvals_and_ends_as_the_release_ends_it(needs, old_team, name):
    needs(name != "delegated" or importlib.util.find_spec("cantera"), "Cantera is not installed.")
    run = EXPECTED[name]["run"]
    assert finish(old_team, run) == EXPECTED[name]["ends"]
    assert (old_team.replay(run).ok, old_team.verify().ok) == (True, True)
    assert [notice["text"] for notice in old_team.notices() if notice["what"] in ("agent", "tool")] == []


def test_an_edit_that_its_critic_threw_away_is_not_proposed_as_a_preference(old_team):
    assert [entry["set"] for entry in old_team.preferences.list()] == [{"minutes": 20}]


def test_an_edit_of_a_plan_that_was_waiting_is_not_lost_to_its_version(old_team):
    (request,) = old_team.inbox(EXPECTED["under_review"]["run"])
    with pytest.raises(lw.BadInput, match="would be lost"):
        old_team.approve(request, edit={"version": 1, "parallel": 2})
