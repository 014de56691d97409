import pytest

import labwarden as lw
from labwarden import team


@pytest.fixture
def fire_at(team_lab, bench):
    """Runs firings in turn. The person edits the first to `edit`, and approves the rest as they come."""

    @lw.agent(role="operator")
    async def lead(temperatures: list[float]):
        return [(await bench.fire(**await team.adjust(bench.fire, temperature=t)))["temperature"] for t in temperatures]

    def fire_at(*temperatures, edit=None, **options):
        run = team_lab.run(lead, {"temperatures": list(temperatures)}, **options)
        while run.waiting:
            team_lab.approve(run.waiting, edit=edit and {"temperature": edit})
            edit = None
            team_lab.resume(run)
        return run.result

    return fire_at


def test_a_correction_applies_to_like_cases_at_once_and_to_later_runs_once_accepted(team_lab, fire_at):
    assert fire_at(480, 400, 480, edit="450 K") == [450, 400, 450]
    assert fire_at(480) == [480]
    (correction,) = team_lab.preferences.list()
    assert (correction["kind"], correction["state"], correction["version"]) == ("correction", "proposed", 1)
    team_lab.preferences.accept(correction["id"])
    assert fire_at(480) == [450]
    assert team_lab.preferences.remove(correction["id"])["version"] == 3
    assert (fire_at(480), team_lab.preferences.list()) == ([480], [])


def test_a_new_version_waits_while_the_accepted_one_applies(team_lab, fire_at):
    fire_at(480, edit=450)
    started = team_lab.preferences.correct("fire", {"temperature": 440}, when={"temperature": 480})
    assert (started["version"], fire_at(480)) == (2, [440])
    with pytest.raises(lw.BadInput, match="now version 2"):
        team_lab.preferences.accept(started["id"], version=1)


def test_repeated_edits_become_a_proposed_preference(team_lab, fire_at):
    for count, asked in enumerate((460, 470, 480), 1):
        fire_at(asked, edit=420)
        proposed = [one for one in team_lab.preferences.list() if one["kind"] == "preference"]
        assert len(proposed) == (count == 3)
    assert fire_at(490) == [490]
    team_lab.preferences.accept(proposed[0]["id"])
    assert fire_at(490) == [420]


def test_a_frozen_campaign_keeps_what_it_had_and_teaches_nothing(team_lab, fire_at, cli):
    fire_at(300)
    cli("preferences", "correct", "fire", "--when", "temperature=126.85 °C", "--set", "temperature=390 K")
    team_lab.preferences.freeze("paper")
    team_lab.preferences.correct("fire", {"temperature": 440}, when={"temperature": 450})
    assert fire_at(480, 480, 400, 450, edit=470, campaign="paper") == [470, 480, 390, 450]
    assert len(cli("preferences", "list", "--json").json) == 2
    team_lab.preferences.freeze("paper", lift=True)
    assert fire_at(450, campaign="paper") == [440]


def test_an_edit_of_a_plan_teaches_the_next_plan(team_lab, bench):
    def plan(x):
        return {"steps": [{"id": "a", "tool": "assay", "args": {"x": x}}]}

    @lw.agent(role="operator")
    async def lead():
        return await team.review(plan(1), tools=bench.tools)

    team_lab.approve(team_lab.run(lead).waiting, edit=plan(2))
    team_lab.preferences.accept(team_lab.preferences.list()[0]["id"])
    assert team_lab.run(lead).requests[0].args["steps"][0]["args"] == {"x": 2}


def test_a_correction_that_does_not_fit_its_tool_is_refused(team_lab, fire_at):
    fire_at(300)
    with pytest.raises(lw.BadInput) as raised:
        team_lab.preferences.correct("fire", {"temperature": "3 bar"}, when={"smple": "a"})
    assert (raised.value.fields.keys(), team_lab.preferences.list()) == ({"set.temperature", "when.smple"}, [])
