"""The alloy screen, on real LAMMPS, from the morning page to the cast of the alloy that is really best."""

import importlib.util

import pytest
from playwright.sync_api import expect
from waiting import until


@pytest.fixture
def lab(make_lab):
    return make_lab()


@pytest.fixture
def screened(lab, needs):
    needs(importlib.util.find_spec("lammps"), "LAMMPS is not installed. Install labwarden's `science` extra.")
    return lab.demo()


def test_from_diagnosis_through_a_fork_to_the_cast(screened, page, press, unfold, lab, check_page, check_every_look):
    failed, (stale,) = len(screened.calls(failed=True)), screened.requests
    verdict = page.get_by_role("heading", level=1)
    assert 0 < failed < 210
    expect(verdict).to_have_text(
        f"{210 - failed} of 210 candidates succeeded and {failed} failed; 1 request waits for a person."
    )
    expect(page.locator(".grid a.bad")).to_have_count(failed)
    expect(page.locator("figure").first.locator("circle")).to_have_count(210 - failed)
    check_every_look()

    expect(page.locator(".claim")).to_contain_text(f"{failed} of {failed} failures had max_steps <")
    unfold("Confirm by replay")
    page.get_by_label("Failures to try").fill("5")
    press("Run the test")
    expect(page.get_by_text("Confirmed: with max_steps")).to_contain_text("5 of 5")

    page.get_by_role("link", name="All suspects").click()
    check_every_look()
    page.get_by_role("link", name="plan_relaxation", exact=True).click()
    expect(page.locator("article")).to_contain_text("max_steps")
    check_every_look()

    page.get_by_role("link", name="Morning", exact=True).click()
    runs = len(lab.runs())
    unfold("Fix and re-run these")
    press("Preview")
    expect(page.locator("#fix-preview")).to_contain_text(f"{failed} calls will run again")
    expect(page.locator("#fix-preview")).to_contain_text("GPU hours")
    assert len(lab.runs()) == runs
    press("Fork")
    expect(verdict).to_contain_text("All 210 candidates succeeded; 1 other call was only rehearsed; the run completed")
    fork = lab.runs()[-1]
    best = fork.result["best"][0]["formula"]
    assert best != stale.args["formula"]
    expect(page.locator(".request")).to_contain_text("out of date")
    expect(page.locator("#rehearsed")).to_contain_text(best)
    expect(page.locator(".grid")).not_to_contain_text("max_steps")
    check_every_look()

    press("Go on live")
    expect(page.locator("#live-preview")).to_contain_text("1 × cast_ingot")
    press("Fork")
    expect(page.locator(".request")).to_have_count(2)
    press("Cancel its run")
    page.get_by_role("dialog").get_by_role("button", name="Cancel its run").click()
    expect(page.locator(".request")).to_have_count(1)
    expect(page.locator(".request")).to_contain_text(best)
    page.locator(".request").click()
    expect(page.locator("article")).to_contain_text("900 to 1900 K")
    check_page()
    press("Approve")
    live = lab.runs()[-1]
    until(lambda: live.status == "completed")
    page.get_by_role("link", name="Morning", exact=True).click()
    expect(verdict).to_have_text("All 210 candidates succeeded; the run completed.")
    assert (live.result["ingot"]["formula"], screened.status) == (best, "cancelled")
    (log,) = lab.store.folder.glob("work/*/*/furnace.log")
    assert log.read_text().startswith(f"cast {best} at")

    page.goto(f"/runs/{fork.id}/forks")
    expect(page.locator(".minimap [aria-current]")).to_contain_text(f"{failed} ran, {210 - failed} reused")
    expect(page.locator(".minimap .card")).to_have_count(3)
    expect(page.locator("tr", has_text="args.max_steps").first.locator("td")).to_have_text(["2", "60"])
    check_every_look()

    page.get_by_role("link", name="Team").click()
    expect(page.get_by_text("The ledger verifies.")).to_be_visible()
    check_every_look()
    page.get_by_role("link", name="Collaboration").click()
    expect(page.get_by_text("median of 1 recovery")).to_be_visible()
    check_every_look()
