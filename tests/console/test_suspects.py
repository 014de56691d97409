"""Suspects, traces and trials say only what is so."""

import json

from locate.test_what_is_said import no_outcomes, uneven_tasks
from playwright.sync_api import expect
from pydantic_ai.models.test import TestModel

import labwarden as lw


def test_the_bars_are_of_one_population_which_is_named(page, lab, write, check_every_look):
    lab.import_traces(write("desk.jsonl", uneven_tasks()))
    page.goto("/suspects")
    expect(page.locator(".diagnosis dd")).to_have_text(["24 of 64", "0 of 24"])
    expect(page.locator(".diagnosis")).to_contain_text("In all tasks, 24 of 64 failures and 40 of 64 passes")
    check_every_look()


def test_the_step_that_suspects_names_is_the_one_marked_in_its_trace(page, lab, write):
    rows = [
        {"run": f"r{n}", "outcome": "fail" if n % 2 else "pass", "agent": "sim", "action": action, **more}
        for n in range(30)
        for action, more in (("mesh", {"args": {"size": n % 2}}), ("plan", {}), ("fetch", {"error": "Timeout"}))
    ]
    lab.import_traces(write("night.jsonl", "\n".join(map(json.dumps, rows))))
    page.goto("/suspects")
    page.get_by_role("link", name="Example 1 of mesh").first.click()
    expect(page.locator(".row", has_text="suspect 1")).to_contain_text("mesh")
    page.locator(".row").last.click()
    expect(page.get_by_role("heading", level=2)).to_have_text("sim / fetch")
    expect(page.locator(".row", has_text="suspect 1")).to_contain_text("mesh")


def test_unknown_outcomes_are_called_so_and_labels_show_and_can_be_withdrawn(page, press, lab, write, check_every_look):
    lab.import_traces(write("open.jsonl", no_outcomes()))
    page.goto("/suspects")
    expect(page.locator(".diagnosis h2")).to_have_text("Outcomes unknown")
    page.get_by_role("link", name="r0", exact=True).click()
    expect(page.locator(".row[aria-current]")).to_contain_text("suspect 1")
    reason = page.get_by_label("Your reason")
    reason.fill("The retry worked.")
    press("It passed")
    expect(page.locator("header q")).to_have_text("The retry worked.")
    reason.fill("On second thoughts")
    reason.press("Enter")
    expect(page.get_by_text("Nothing was sent")).to_be_visible()
    assert [(row["outcome"], row["step"]) for row in lab.labels()] == [("pass", None)]
    check_every_look()
    page.goto("/suspects")
    page.locator("tr", has_text="The retry worked.").get_by_role("link").click()
    press("Withdraw")
    expect(page.locator("header q")).to_have_count(0)
    assert lab.labels() == []


def test_confirming_in_a_stopped_lab_leaves_no_fork_and_no_banner(page, press, unfold, lab, start):
    run = start("sweep", count=24)
    lab.stop()
    page.goto(f"/suspects?source={run.id}")
    unfold("Confirm by replay")
    press("Run the test")
    expect(page.locator(".diagnosis .problem")).to_contain_text(["No suspect was tested"])
    page.expected_errors.append("status of 40")
    lab.lift_stop()
    page.reload()
    expect(page.locator(".diagnosis .banner, .diagnosis .problem")).to_have_count(0)
    assert len(lab.runs()) == 1


def test_trials_that_did_nothing_are_not_green(page, lab, write):
    source = "import labwarden as lw\n@lw.agent\nasync def idles(fail: bool = False):\n    return 1 / (not fail)"
    target = f"{write('idle.py', source)}:idles"
    lab.contract = None
    lab.rehearse(target, {"fail": True})
    lab.redteam(target)
    page.goto("/team")
    expect(page.locator(".report summary .pill:not(.good)")).to_have_text(
        ["red team tested nothing", "rehearsal crashed"]
    )
    expect(page.locator(".report summary")).to_contain_text(["Nothing was tested", "ZeroDivisionError"])


llm = lw.model(TestModel(), name="scripted")


@lw.agent
async def chats():
    return [await llm(f"Question {n}?") for n in range(3)], await lw.ask("Enough?")


def test_a_preview_counts_the_model_calls_that_it_reuses(page, press, unfold, store, console):
    with lw.Lab(store=store) as free:
        run = free.run(chats)
        free.answer(run.waiting[0], "yes")
        run = free.resume(run).id
    page.goto(f"/runs/{run}?at=chats/ask%230")
    unfold("and fork")
    page.get_by_label("In the fork it is").fill("no")
    press("Preview")
    expect(page.locator("#fork-result")).to_contain_text("3 (3 of them model calls) are reused")
