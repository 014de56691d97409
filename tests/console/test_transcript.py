import json

import pytest
from debug.talkers import LONG, consult, proposer
from playwright.sync_api import expect


@pytest.fixture
def lab(make_lab):
    return make_lab()


def edit(page, what, text):
    page.get_by_label(f"Edit the {what}", exact=True).click()
    form = page.locator("details[open]")
    form.get_by_role("textbox").fill(text)
    expect(form.get_by_role("button")).to_have_text(["Fork"])
    return form


def test_messages_read_in_order_link_to_replies_and_are_edited_in_place(lab, page, check_every_look):
    run = lab.run(proposer, {"rounds": 2, "idea": LONG[:480] + "Use 450 K on sample"})
    page.goto(f"/runs/{run.id}?only=message")
    expect(page.locator(".row .gist").nth(1)).to_contain_text("critic to checker:")
    page.get_by_role("link", name="Transcript").click()
    expect(page.locator("#turn-4")).to_contain_text("proposer to critic")
    page.locator("#turn-4").get_by_role("link", name="reply #7").click()
    expect(page.locator(":target")).to_contain_text("critic to proposer")
    check_every_look()

    form = edit(page, "message of turn 8", LONG[:480] + "Use 475 K on sample 1")
    check_every_look()
    assert len(lab.runs()) == 1
    form.get_by_role("button").click()
    expect(page.locator("#forks").get_by_role("row", name="message").first.locator("del, ins")).to_have_text(
        ["450", "475"]
    )
    expect(page.locator("#forks").get_by_role("row", name="result").locator("ins")).to_have_text("475")
    check_every_look()


@pytest.mark.parametrize(
    ("what", "text", "result"),
    [
        ("prompt of turn 3", "[draft] Rest.", "You said [draft] Rest."),
        ("reply of turn 5", "1.10", "1.10"),
        ("result of turn 4", "9", "You said 9"),
    ],
)
def test_a_prompt_a_reply_or_a_result_is_edited_in_place(lab, page, what, text, result):
    run = lab.run(consult)
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".row .gist").nth(1)).to_have_text("Hello. → You said Hello.")
    page.goto(f"/runs/{run.id}/transcript")
    form = edit(page, what, text)
    form.get_by_role("button").click()
    expect(page.locator("#forks").get_by_role("row", name="status").locator(".pill")).to_have_text(["completed"] * 2)
    assert lab.runs()[-1].result[1] == result


def test_a_long_transcript_says_where_it_cuts_off_and_links_across_pages(lab, page):
    run = lab.run(proposer, {"rounds": 30, "idea": LONG[:4100]})
    page.goto(f"/runs/{run.id}/transcript")
    expect(page.locator("#transcript")).to_contain_text("Turns 1 to 100 of 126.")
    expect(page.locator("#turn-4")).to_contain_text("The first 4,000 of 4,102 characters.")
    page.locator("#turn-100").get_by_role("link", name="reply #103").click()
    expect(page.locator(":target")).to_contain_text("reply to #100")
    page.goto(f"/runs/{run.id}?at=proposer/send%2329")
    page.get_by_role("link", name="Read in the transcript").click()
    expect(page.locator("#turn-120[aria-current]")).to_be_in_viewport()


def test_a_fork_that_is_starting_has_not_reached_its_steps(lab, page):
    fork = lab.fork(lab.run(consult), prompt="Be bold.", paused=True)
    page.goto(f"/runs/{fork.id}/forks")
    expect(page.locator("#forks")).to_contain_text("4 steps are not reached yet")
    expect(page.locator("#forks")).not_to_contain_text("removed")


def test_an_imported_run_is_named_by_its_question_and_reads_as_a_transcript(lab, page, write, check_every_look):
    history = [
        {"role": "Orchestrator (-> WebSurfer)", "content": "Look it <b>up</b>."},
        {"role": "WebSurfer", "content": "1358 K."},
    ]
    log = {
        "question": "At what temperature does copper melt?",
        "history": history,
        "is_correct": False,
        "mistake_step": 1,
    }
    lab.import_traces(write("100.json", json.dumps(log)))
    page.goto("/traces?q=copper")
    page.get_by_role("link", name="At what temperature does copper melt?").click()
    page.get_by_role("link", name="Read it as a transcript").click()
    expect(page.locator("h1")).to_have_text("At what temperature does copper melt? 100")
    expect(page.locator(".transcript .text")).to_have_text(["Look it <b>up</b>.", "1358 K."])
    check_every_look()
