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
    press("Check and start")
    page.locator(".doing").get_by_role("link", name="propose").click()
    page.get_by_role("link", name="Open the request").click()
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
        searching.approve(searching.get(run).waiting, edit={"prioritize": ["Au"]})
        searching.resume(run)
    page.goto("/inbox")
    for words in ("Your edit was not taken", "How it will spend", "exploring the rest", "40 more evaluations at most"):
        expect(page.locator("article")).to_contain_text(words)
    check_every_look()
    page.goto(f"/runs/{run}/steer")
    page.get_by_label("Prioritize").fill("Unobtainium")
    press("Nudge")
    expect(page.locator(".field:has([aria-invalid])")).to_contain_text("Unobtainium")
    page.expected_errors.append("status of 400")
    check_every_look()
    page.get_by_label("Prioritize").fill("Fe\nCu")
    page.get_by_label("Reserve").fill('{"gpu_hours": 20}')
    press("Nudge")
    [sent] = until(lambda: lab.nudges(run)["sent"])
    assert sent["nudge"] == {"prioritize": ["Fe", "Cu"], "reserve": {"gpu_hours": 20}}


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


@pytest.mark.sqlite_only
def test_the_team_page_shows_a_ledger_that_was_altered(owner, start, lab):
    run = start("sweep", count=3)
    assert "The ledger verifies" in owner.get("/team").text
    with sqlite3.connect(lab.store.folder / "ledger.db") as database:
        database.execute("DROP TRIGGER records_no_update")
        database.execute("UPDATE records SET body = replace(body, '520', '521') WHERE chain = ?", (run.id,))
    database.close()
    assert "The ledger does not verify" in owner.get("/team?verify=again").text
