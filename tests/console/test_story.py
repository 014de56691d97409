"""The alloy screen, on real LAMMPS, from the morning page to the fork that mends it."""

import importlib.util
from importlib import resources

import pytest
from playwright.sync_api import expect
from waiting import until

import labwarden as lw


@pytest.fixture
def screened(store, needs):
    needs(importlib.util.find_spec("lammps"), "LAMMPS is not installed. Install labwarden's `science` extra.")
    with lw.Lab(resources.files("labwarden.campaigns.alloys") / "screening.yaml", store) as lab:
        yield lab.run("labwarden.campaigns.alloys.screening:screen", campaign="alloys")


@pytest.fixture
def lab(make_lab):
    return make_lab()


def test_from_approval_to_diagnosis_to_fork(screened, page, press, unfold, lab, check_page, check_every_look):
    failed = len(screened.calls(failed=True))
    assert 0 < failed < 210
    expect(page.get_by_role("heading", level=1)).to_have_text(
        f"{210 - failed} of 210 candidates succeeded and {failed} failed; 1 request waits for a person."
    )
    expect(page.locator(".grid a.bad")).to_have_count(failed)
    expect(page.locator("figure").first.locator("circle")).to_have_count(210 - failed)
    check_every_look()

    page.get_by_role("link", name="cast_ingot").click()
    expect(page.locator("article")).to_contain_text("900 to 1900 K")
    check_page()
    press("Approve")
    page.get_by_role("link", name="Morning").click()
    expect(page.get_by_role("heading", level=1)).to_contain_text("the run completed")
    assert screened.result["ingot"]["melted"]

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

    page.get_by_role("link", name="Morning page").click()
    runs = len(lab.runs())
    unfold("Fix and re-run these")
    press("Preview")
    expect(page.locator("#fix-preview")).to_contain_text(f"{failed} calls will run again")
    expect(page.locator("#fix-preview")).to_contain_text("GPU hours")
    assert len(lab.runs()) == runs
    press("Fork")
    expect(page.locator(".minimap [aria-current]")).to_contain_text(f"{failed} ran, {210 - failed} reused")
    expect(page.locator(".minimap .card")).to_have_count(2)
    fork = lab.runs()[-1]
    until(lambda: fork.status == "completed")
    assert (fork.result["failed"], screened.result["failed"]) == (0, failed)
    expect(page.locator("table")).to_contain_text("max_steps: 2 → 60")
    check_every_look()

    page.get_by_role("link", name="Team").click()
    expect(page.get_by_text("The ledger verifies.")).to_be_visible()
    check_every_look()
    page.get_by_role("link", name="Collaboration").click()
    expect(page.get_by_text("median of 1 recovery")).to_be_visible()
    check_every_look()
