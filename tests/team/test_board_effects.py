"""Each board action is held to its effect: against the same search with an empty board, over several seeds."""

import pytest

import labwarden as lw
from labwarden import team

seeds = pytest.mark.parametrize("seed", range(4))


@pytest.fixture
def begin(team_lab, bench):
    @lw.agent(role="operator")
    async def lead(nudge: dict):
        study = team.Study(bench.goal, bench.candidates, bench.tools, board="metals")
        await study.search(team.Nudge(**nudge), evaluations=6)

    return lambda seed, **nudge: team_lab.run(lead, {"nudge": nudge}, seed=seed)


@pytest.fixture
def picks(team_lab, begin):
    def picks(seed, **nudge):
        run = begin(seed, **nudge)
        team_lab.approve(run.waiting)
        assert team_lab.resume(run).status == "completed"
        return [step["id"] for step in team_lab.plans.list(run)[0]["plan"]["steps"]]

    return picks


@pytest.fixture
def post(team_lab):
    def post(title, rank=None, **more):
        card = team_lab.board.post(title, board="metals", **more)["id"]
        return team_lab.board.rank(card, rank)["id"] if rank else card

    return post


def card(lab, title):
    return next(one for one in lab.board.list(everything=True) if one["title"] == title)


@seeds
def test_dismissing_and_assigning_away_keep_out_what_the_control_takes(team_lab, picks, post, seed):
    first, second, *_ = picks(seed)
    team_lab.board.dismiss(post(first), reason="no stock")
    team_lab.board.assign(post(second), "Ana")
    assert not {first, second} & set(picks(seed))
    team_lab.board.assign(second, None)
    team_lab.board.rank(first, 1)
    assert card(team_lab, first)["note"] is None
    assert picks(seed)[:2] == [first, second]


@seeds
def test_ranked_cards_go_first_in_the_order_shown_and_then_the_planners(team_lab, bench, picks, post, seed):
    control = picks(seed)
    a, b, c, d, e = [one.name for one in bench.candidates if one.name not in control][:5]
    for name in (a, b, c):
        post(name, rank=1)
    team_lab.board.assign(post(e), "planner")
    post(d, rank=2)
    assert [(one["title"], one["rank"]) for one in team_lab.board.list()] == [(c, 1), (d, 2), (b, 3), (a, 4), (e, None)]
    team_lab.board.rank(b, 1)
    assert picks(seed)[:5] == [b, c, d, a, e]
    assert team_lab.board.list() == []


@seeds
def test_a_card_with_no_tags_does_not_pass_an_exclusion(team_lab, picks, post, seed):
    post("mine", rank=1, args={"x": 2.5, "metal": "Fe"})
    post("other", rank=2, args={"x": 2.5, "metal": "Cu"})
    assert [name for name in picks(seed, exclude=["Fe"]) if name in ("mine", "other")] == ["other"]
    assert card(team_lab, "mine")["note"] == "Not taken. The schedule excludes Fe."
    assert picks(seed)[0] == "mine"


def test_where_arguments_cannot_show_a_tag_the_card_must_have_tags(team_lab, bench, picks, post):
    for one in bench.candidates[::7]:
        one.tags.append("toxic")
    post("mine", rank=1, args={"x": 2.5, "metal": "Cu"})
    assert "mine" not in picks(0, exclude=["toxic"])
    assert "has no tags" in card(team_lab, "mine")["note"]
    post("mine", tags=["Cu"])
    assert picks(0, exclude=["toxic"])[0] == "mine"


@pytest.mark.parametrize(
    ("title", "args", "note"),
    [
        ("typo", {"y": 1}, "there is no argument 'y'"),
        ("a hunch", None, "No candidate has this name"),
        ("Ni3", {"x": 4}, "own candidate of this name"),
    ],
)
def test_a_card_that_cannot_be_taken_says_why_and_leaves_the_top(team_lab, begin, picks, post, title, args, note):
    post("Cu1", rank=1)
    post(title, rank=1, args=args)
    begin(0)
    top, left = team_lab.board.list()
    assert (top["title"], left["title"], left["left"], note in left["note"]) == ("Cu1", title, True, True)
    post(title, args={"x": 3})
    assert picks(0)[:2] == [title, "Cu1"]


def test_an_agents_rank_moves_no_card_that_a_person_ranked(team_lab, post):
    @lw.agent
    async def pushy():
        board = team.Board("metals")
        await board.rank(await board.post("ours"), 1)

    post("theirs", rank=1)
    team_lab.run(pushy)
    assert [(one["title"], one["rank"]) for one in team_lab.board.list()] == [("theirs", 1), ("ours", 2)]


def test_the_lab_knows_which_board_a_waiting_search_reads(team_lab, begin, cli):
    run = begin(0)
    assert "post with --board metals" in cli("board", "post", "Ni3").out
    assert team_lab.board.boards() == [{"name": "metals", "read_by": [run.id]}, {"name": "main", "read_by": []}]


def test_a_dismissed_candidate_is_not_added_to_mend_a_plan(team_lab, bench, post):
    @lw.agent(role="operator")
    async def lead():
        goal = bench.goal.model_copy(update={"cover": ["Fe"]})
        study = team.Study(goal, bench.candidates, bench.tools, board="metals")
        await study.carry_out(await study.recommend(1, first=["Ni3"]))

    def planned():
        return [step["id"] for step in team_lab.run(lead).requests[0].args["steps"]]

    assert planned() == ["Ni3", "Fe3"]
    team_lab.board.dismiss(post("Fe3"))
    assert planned() == ["Ni3", "Fe0"]
