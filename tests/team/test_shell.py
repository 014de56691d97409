"""The team's commands, as a person types them and reads their answers."""

import labwarden as lw
from labwarden import team

WORKFLOW = """
    import labwarden as lw
    from labwarden import team

    class Request(team.Form):
        sample: str

    @lw.agent
    async def weigh(form: Request):
        return form.sample
"""


def test_a_card_is_posted_ranked_assigned_and_dismissed(cli):
    assert cli("board", "list").out == "The board is empty.\n"
    card = cli("board", "post", "Ni3Al", "--args", '{"x": 1}', "--tags", "Ni, Al", "--board", "b", "--json").json
    assert (card["args"], card["tags"], card["board"]) == ({"x": 1}, ["Ni", "Al"], "b")
    assert cli("board", "rank", card["id"][:4], 2, "--json").json["rank"] == 2
    assert "Ana" in cli("board", "assign", "Ni3Al", "Ana").out
    assert "no stock" in cli("board", "dismiss", "Ni3Al", "--reason", "no stock").out
    assert (cli("board", "list", "b", "--json").json, "dismissed" in cli("board", "list", "--all").out) == ([], True)
    ended = cli("board", "rank", "Ni3Ak", 1)
    assert (ended.code, "Did you mean 'Ni3Al'?" in ended.err) == (2, True)


def test_a_form_is_added_listed_submitted_and_removed(cli, write):
    write("weighing.py", WORKFLOW)
    assert "with the fields sample" in cli("form", "add", "scales", "weighing.py:weigh").out
    assert cli("form", "list").out.split()[-3:] == ["scales", "weigh", "sample"]
    assert cli("form", "submit", "scales", '{"sample": "A1"}', "--json").json["result"] == "A1"
    ended = cli("form", "submit", "weighing.py:weigh", '{"smple": "A1"}')
    assert (ended.code, "sample: this is required" in ended.err) == (2, True)
    assert (cli("form", "remove", "scales").code, cli("form", "list", "--json").json) == (0, [])


def test_an_edit_shows_in_the_plans_the_preferences_and_the_archive(team_lab, bench, cli):
    def plan(x):
        return {"steps": [{"id": "a", "tool": "assay", "args": {"x": x}}]}

    @lw.agent(role="operator")
    async def lead():
        await team.operator(await team.review(plan(1), tools=bench.tools), bench.tools)

    run = team_lab.run(lead)
    team_lab.approve(run.waiting, edit=plan(2), reason="too dilute")
    team_lab.resume(run)
    assert cli("plan", "list", run.id).out.splitlines()[-1].split()[-3:] == ["yes", "too", "dilute"]
    assert cli("plan", "diff", run.id, 1, 2).out == "~ a args x: 1 -> 2\n"
    assert "why: too dilute" in cli("recall", "why was it too dilute?").out
    (entry,) = cli("preferences", "list", "--json").json
    assert cli("preferences", "accept", entry["id"], "--version", 7).code == 2
    assert "accepted  assay: use x=2 where x=1" in cli("preferences", "accept", entry["id"]).out
    assert cli("preferences", "freeze", "paper", "--json").json == {"campaign": "paper", "frozen": True}
    assert cli("preferences", "remove", entry["id"], "--json").json["state"] == "removed"
    assert cli("preferences", "list").out == "Nothing has been learned.\nLearning is frozen for: paper\n"
    assert (cli("preferences", "freeze", "paper", "--lift").code, team_lab.preferences.frozen()) == (0, [])
