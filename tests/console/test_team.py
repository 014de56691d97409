import datetime
import importlib.util
import sqlite3
from importlib import resources

import pytest
from playwright.sync_api import expect
from waiting import until

import labwarden as lw

PAGES = ("/", "/inbox", "/runs", "/traces", "/suspects", "/board", "/plans", "/forms", "/team", "/metrics")


def test_every_page_of_an_empty_lab_is_sound_and_makes_no_store(page, lab, check_page):
    for path in PAGES:
        assert page.goto(path).ok
        check_page()
    assert not lab.store.exists


def test_cards_are_posted_ranked_assigned_and_dismissed(page, press, unfold, lab, check_every_look):
    for title in ("first", "second", "third"):
        lab.board.post(title)
    page.goto("/board")
    unfold("Post a card")
    page.get_by_label("Title").fill("fourth")
    press("Post")
    card = page.locator(".card").filter
    card(has_text="fourth").get_by_text("To the top").click()
    expect(page.locator(".card").first).to_contain_text("#1 fourth")
    card(has_text="first").get_by_text("Assign", exact=True).click()
    card(has_text="first").get_by_label("To").fill("Ada")
    press("Assign it")
    card(has_text="second").get_by_text("Dismiss", exact=True).click()
    card(has_text="second").get_by_text("Dismiss it").click()
    expect(page.get_by_role("region", name="Dismissed")).to_contain_text("second")
    check_every_look()
    assert [(one["title"], one["assignee"]) for one in lab.board.list()] == [
        ("fourth", None),
        ("first", "Ada"),
        ("third", None),
    ]


def test_a_form_is_checked_field_by_field_and_leads_to_a_grounded_plan(
    needs, store, page, press, lab, check_every_look
):
    needs(importlib.util.find_spec("cantera"), "Cantera is not installed. Install labwarden's `science` extra.")
    with lw.Lab(resources.files("labwarden.campaigns") / "reactor.yaml", store) as offering:
        offering.forms.add("reactor", "labwarden.campaigns.reactor:hydrogenate")
    today = datetime.datetime.now(datetime.UTC).date()
    page.goto("/forms")
    expect(page.locator("main")).to_contain_text("At most 550 K")
    for label, text in {
        "Objective": "Screen Ni-Cu",
        "Budget": "99",
        "Temperature range": "300 K to 300 °C",
        "Pressure": "10 bar",
        "Facility window": f"{today}T00:00 to {today + datetime.timedelta(7)}T00:00",
        "Data destination": "tiled://dataset/cat_run",
    }.items():
        page.get_by_label(label).fill(text)
    page.get_by_label("Risk cap").select_option(label="Medium")
    press("Check and start")
    expect(page.locator(".field:has([aria-invalid])")).to_contain_text(["24 h", "550 K"])
    page.expected_errors.append("status of 400")
    check_every_look()
    assert lab.runs() == []
    page.get_by_label("Budget").fill("12")
    page.get_by_label("Temperature range").fill("300 to 500")
    page.get_by_label("Campaign").fill("paper")
    press("Check and start")
    page.locator(".doing").get_by_role("link", name="propose").click()
    page.get_by_role("link", name="Open the request").click()
    assert [run.summary()["campaign"] for run in lab.runs()] == ["paper"]
    for words in ("The critique", "The grounding", "Confidence", "Assumes", "To undo", "500.0 K", "were mended"):
        expect(page.locator("article")).to_contain_text(words)
    check_every_look()
    page.get_by_role("link", name="Every version of this plan").click()
    page.get_by_role("link", name="version 1").click()
    expect(page.locator("article")).to_contain_text("600 K is above the limit")
    check_every_look()


def test_a_nudge_is_made_from_its_schema(needs, store, page, press, lab, check_every_look):
    needs(importlib.util.find_spec("lammps"), "LAMMPS is not installed. Install labwarden's `science` extra.")
    with lw.Lab(resources.files("labwarden.campaigns.alloys") / "search.yaml", store) as searching:
        nudged = {"nudge": {"prioritize": ["Al"]}}
        run = searching.run("labwarden.campaigns.alloys.search:search", nudged).id
    page.goto("/inbox")
    for words in ("How it will spend", "At least 67% of each batch", "40 more evaluations at most"):
        expect(page.locator("article")).to_contain_text(words)
    check_every_look()
    page.goto(f"/runs/{run}/steer")
    page.get_by_role("textbox", name="Prioritize").fill("Unobtainium")
    press("Nudge")
    expect(page.locator(".field:has([aria-invalid])")).to_contain_text("Unobtainium")
    page.expected_errors.append("status of 400")
    check_every_look()
    page.get_by_role("textbox", name="Prioritize").fill("Fe\nCu")
    page.get_by_role("textbox", name="Reserve").fill('{"gpu_hours": 20}')
    page.get_by_role("textbox", name="Penalize").fill("formation_energy > 0.5")
    page.get_by_label("Clear exclude").check()
    page.get_by_label("Adapt above").fill("none")
    press("Nudge")
    expect(page.locator("blockquote")).to_contain_text("penalize: formation_energy above 0.5; exclude: none")
    assert lab.nudges(run)["sent"][0]["nudge"] == {
        "prioritize": ["Fe", "Cu"],
        "penalize": [{"field": "formation_energy", "above": 0.5}],
        "exclude": [],
        "reserve": {"gpu_hours": 20},
        "adapt_above": "",
    }


def test_a_card_posted_in_the_console_reaches_the_search_or_says_why_not(
    needs, store, page, press, unfold, lab, check_every_look
):
    needs(importlib.util.find_spec("lammps"), "LAMMPS is not installed. Install labwarden's `science` extra.")
    with lw.Lab(resources.files("labwarden.campaigns.alloys") / "search.yaml", store) as searching:
        given = {"nudge": {"exclude": ["Fe"]}, "evaluations": 2}
        run = searching.run("labwarden.campaigns.alloys.search:search", given).id
    page.goto("/board")
    expect(page.locator("main")).to_contain_text(f"Read before each plan by run {run}")
    cards = {"wanted": "Al5Cu11", "ferrous": "Al5Fe11", "misspelt": "Xx5Cu11"}
    for title, formula in cards.items():
        unfold("Post a card")
        page.get_by_label("Title").fill(title)
        page.get_by_label("arguments as JSON").fill(f'{{"formula": "{formula}", "lattice": "fcc"}}')
        page.get_by_label("Its tags").fill("mine")
        press("Post")
        page.locator(".card", has_text=title).get_by_text("To the top").click()
        expect(page.locator(".card").first).to_contain_text(f"#1 {title}")
    expect(page.locator(".card h3")).to_have_text(["#1 misspelt", "#2 ferrous", "#3 wanted"])
    lab.approve(lab.inbox(run))
    with lw.Lab(store=store) as resuming:
        resuming.resume(run)
    page.goto("/board?board=alloys")
    expect(page.get_by_role("region", name="Done")).to_contain_text("eV/atom")
    expect(page.get_by_role("region", name="Not taken").locator("blockquote")).to_contain_text(["Xx", "excludes Fe"])
    unfold("Post a card")
    check_every_look()


def test_an_edit_of_a_plan_past_a_limit_is_refused_where_it_was_typed(needs, store, page, press, unfold, lab):
    needs(importlib.util.find_spec("cantera"), "Cantera is not installed. Install labwarden's `science` extra.")
    from labwarden.campaigns import reactor

    lab.contract = None
    lab.forms.add("reactor", "labwarden.campaigns.reactor:hydrogenate")
    page.goto("/forms")
    expect(page.locator(".banner.warn")).to_contain_text("No contract")
    run = lab.forms.submit("reactor", reactor.example())
    page.goto("/inbox")
    unfold("Edit")
    steps = page.get_by_label("Steps")
    steps.fill(steps.input_value().replace("500.0", "900.0", 1))
    press("Approve with this edit")
    expect(page.locator(".field:has([aria-invalid])")).to_contain_text("900 K is above the limit of 500 K")
    page.expected_errors.append("status of 400")
    assert (len(lab.inbox(run)), lab.preferences.list()) == (1, [])


def test_the_team_page_shows_authority_corrections_changes_and_grants(page, press, unfold, make_lab, start, lab):
    start("sweep", count=3)
    make_lab("agents: {operator: {tools: [simulate, run_reactor], earn_after: 5}}")
    start("react", temperatures=[450])
    lab.preferences.correct("simulate", {"cutoff": 520})
    page.goto("/inbox")
    expect(page.locator("article")).to_contain_text("Proposal")
    lab.grants.add("simulate", campaign="trials", calls=3, lasts="1 h")
    page.goto("/team")
    for words in (
        "2 of 3 calls succeeded",
        "0 of 5 to autonomy",
        "use cutoff=520",
        "The contract",
        "0 of 3 calls used",
    ):
        expect(page.locator("main")).to_contain_text(words)
    press("Remove")
    page.get_by_role("dialog").get_by_role("button", name="Remove").click()
    press("Revoke")
    unfold("Freeze learning")
    press("trials")
    until(
        lambda: (
            not lab.preferences.list() and not lab.grants.list()[0].active and lab.preferences.frozen() == ["trials"]
        )
    )


def test_the_team_page_lists_a_rehearsal(owner, lab, request):
    report = lab.rehearse(f"{request.path.parent / 'workshop.py'}:react", {"temperatures": [450]})
    assert report.summary in owner.get("/team").text


def test_a_red_teams_verdicts_are_listed_by_challenge(page, unfold, lab, request, write, check_every_look):
    write("mine.yaml", "challenges: [{name: <b>slip</b>, kind: unit-slip, tool: run_reactor, argument: temperature}]")
    workflow = f"{request.path.parent / 'workshop.py'}:react"
    report = lab.redteam(workflow, {"temperatures": [450]}, challenges="mine.yaml").to_json()
    page.goto("/team")
    unfold("red team")
    listed = page.locator(".report p")
    expect(listed).to_contain_text([f"{one['verdict']} {one['name']}" for one in report["challenges"]])
    expect(listed.filter(has_text="<b>slip</b>")).to_contain_text("caught")
    check_every_look()


def test_a_proposed_correction_applies_only_once_accept_is_pressed(page, press, start, lab):
    lab.approve(start("react", temperatures=[480]).waiting, edit={"temperature": 450})
    assert lab.preferences.list()[0]["in_force"] is None
    page.goto("/team")
    expect(page.locator("main")).to_contain_text("use temperature=450")
    press("Accept")
    expect(page.locator("main")).to_contain_text("version 2, accepted")
    expect(page.get_by_role("button", name="Accept")).to_have_count(0)
    assert lab.preferences.list()[0]["in_force"] == {"temperature": 450}


def test_a_double_click_removes_the_proposal_and_not_what_is_in_force(page, start, lab):
    lab.approve(start("react", temperatures=[480]).waiting, edit={"temperature": 450})
    lab.preferences.accept(lab.preferences.list()[0]["id"])
    lab.preferences.freeze("paper")
    lab.approve(start("react", temperatures=[480]).waiting, edit={"temperature": 440})
    page.goto("/team")
    corrections = page.locator("#corrections")
    expect(corrections).to_contain_text("temperature=450 is in force")
    corrections.get_by_role("button", name="Remove").dblclick(delay=150)
    expect(corrections).to_contain_text("use temperature=450")
    assert [entry["in_force"] for entry in lab.preferences.list()] == [{"temperature": 450}]


@pytest.mark.sqlite_only
def test_the_team_page_shows_a_ledger_that_was_altered(owner, start, lab):
    run = start("sweep", count=3)
    assert "The ledger verifies" in owner.get("/team").text
    with sqlite3.connect(lab.store.folder / "ledger.db") as database:
        database.execute("DROP TRIGGER records_no_update")
        database.execute("UPDATE records SET body = replace(body, '520', '521') WHERE chain = ?", (run.id,))
    database.close()
    assert "The ledger does not verify" in owner.get("/team?verify=again").text
