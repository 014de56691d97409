"""What the pages say of a night, in a real browser."""

from pathlib import Path

import pytest
from account import plant
from playwright.sync_api import expect
from waiting import until


@pytest.fixture
def lab(make_lab):
    return make_lab(plant.CONTRACT)


@pytest.fixture
def shift(lab):
    return lambda *steps, **options: lab.run(plant.shift, {"steps": steps}, **options)


def test_a_night_of_campaigns_is_shown_whole_until_it_is_seen(lab, shift, page, press, check_every_look):
    for size in range(20):
        lab.run(plant.job, {"size": size % 5, "steps": 2 if size < 7 else 60}, campaign="night")
    shift("ok", campaign="later")
    page.goto("/")
    verdict = page.get_by_role("heading", level=1)
    expect(verdict).to_have_text("Across 2 campaigns, 14 of 21 runs completed and 7 failed; 7 calls failed.")
    expect(page.locator(".grid a.bad")).to_have_count(7)
    expect(page.locator(".claim")).to_contain_text("7 of 7 failures had steps")
    claim = page.locator(".claim").inner_text()
    check_every_look()
    page.get_by_role("link", name="Suspects", exact=True).click()
    expect(page.locator(".claim")).to_have_text(claim)
    page.goto(f"/?run={lab.runs()[0].id}")
    expect(page.locator(".claim")).to_have_text(claim)
    expect(page.locator("#fixing")).to_be_attached()

    page.goto("/")
    press("I have seen this")
    expect(verdict).to_have_text("Nothing has happened since you last looked.")
    check_every_look()
    shift(*["ok"] * 5, "pour", campaign="later")
    expect(verdict).to_contain_text("The irreversible call pour failed. 5 of 6 calls succeeded")
    expect(page.locator("#concerns")).to_contain_text("the crucible is empty")
    check_every_look()
    page.get_by_role("link", name="Show everything").click()
    expect(verdict).to_contain_text("15 of 22 runs completed")


def test_denials_and_edits_are_shown_as_what_they_are(lab, page, owner, check_every_look):
    run = lab.run(plant.series, {"temperatures": [500, 400, 410, 310, 320, 330, 340, 350]})
    lab.deny(run.requests[3:])
    lab.approve(run.requests[0], edit={"temperature": 450})
    lab.approve(run.requests)
    lab.resume(run)
    page.goto("/")
    expect(page.get_by_role("heading", level=1)).to_contain_text("3 of 8 candidates succeeded and 5 were denied")
    expect(page.locator(".diagnosis, .grid a.bad")).to_have_count(0)
    expect(page.locator("figcaption")).to_contain_text("(Ni 450 K, edited)")
    expect(page.locator("main")).not_to_contain_text("500 K")
    check_every_look()
    page.get_by_role("link", name="Ni 450 K, edited, ok").click()
    expect(page.locator(".summary")).to_contain_text("5 denied")
    page.locator(".row", has_text="edited").click()
    expect(page.locator("article")).to_contain_text("temperature: 500 → 450 K")
    check_every_look()

    fork = lab.fork(run, input={"temperatures": [500, 420]})
    page.goto(f"/runs/{fork.id}")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV").click()
    table = Path(download.value.path()).read_text()
    assert all(words in table for words in (",message,", ",rehearsed,", "Ni 420 K"))
    assert '"rehearsed"' in owner.get(f"/api/runs/{fork.id}/log?format=csv").text.splitlines()[-1]


def test_a_run_says_what_it_waits_for_and_goes_on_from_morning(lab, shift, page, press, cli, check_every_look):
    process = cli.start("run", f"{plant.__file__}:shift", "--input", '{"steps": ["grind"]}')
    until(lambda: lab.store.exists and lab.runs())
    (slow,) = lab.runs()
    page.goto(f"/runs/{slow.id}")
    expect(page.locator(".doing")).to_contain_text("shift is running grind")
    process.kill()
    expect(page.locator("#waits")).to_have_text("Its process is gone.")
    approved = shift("heat")
    lab.approve(approved.requests)
    page.goto(f"/runs/{approved.id}")
    expect(page.locator(".doing")).to_contain_text("has yet to start heat")
    expect(page.locator("main")).not_to_contain_text("waits for a person")
    page.goto("/runs?status=ready")
    expect(page.locator("tbody tr")).to_have_count(1)

    page.goto("/")
    expect(page.locator("#concerns form")).to_contain_text(["was interrupted", "is ready to go on"])
    check_every_look()
    Path("done").touch()
    for left in (1, 0):
        press("Resume")
        expect(page.locator("#concerns form")).to_have_count(left)
    expect(page.get_by_role("heading", level=1)).to_have_text("All 2 runs succeeded.")


def test_a_forms_budget_and_window_are_shown(lab, shift, page):
    rules = {
        "budget": {"lab_hours": 12, "gpu_hours": 4},
        "tools": {"heat": {"windows": ["2099-01-01T08:00/2099-01-01T18:00"]}},
    }
    run = shift("ok", "heat", narrow=rules)
    lab.approve(run.requests)
    lab.resume(run)
    page.goto("/")
    expect(page.locator(".spend")).to_contain_text(["3 left", "0 of 12 lab hours"])
    expect(page.locator("main")).to_contain_text("opens at 2099-01-01")
    page.goto(f"/runs/{run.id}")
    expect(page.locator("#waits")).to_contain_text("opens at 2099-01-01")
    expect(page.locator("main")).not_to_contain_text("waits for a person")


def test_an_undo_is_linked_both_ways_and_fails_when_its_function_does(lab, shift, page, check_every_look):
    run, stuck = shift("valve"), shift("jam")
    page.goto(f"/runs/{run.id}?at=shift/open_valve%230")
    expect(page.get_by_role("button", name="Undo")).to_be_visible()
    undo = lab.undo(run)
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    expect(page.locator(".row", has_text="open_valve")).to_contain_text("undone")
    check_every_look()
    page.get_by_role("link", name=f"run {undo.id}").click()
    page.locator(".row", has_text="open_valve.undo").click()
    page.get_by_role("link", name="shift/open_valve#0", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_contain_text(run.id)
    page.goto(f"/runs/{lab.undo(stuck).id}")
    expect(page.locator("header.top .pill")).to_have_text("failed")
