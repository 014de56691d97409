"""A form does what was chosen and no more, and each field is read by its type."""

import re

import pytest
from playwright.sync_api import expect
from waiting import until


def result_of(run):
    until(lambda: run.status == "completed")
    return run.result


@pytest.fixture
def posts(page):
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    return sent


@pytest.fixture
def queued(start, lab):
    run = start("pair_up")
    lab.pause(run)
    lab.answer(run.waiting[0], "yes")
    return lab.resume(run)


@pytest.mark.parametrize("keys", ["Control+Enter", "Enter"])
def test_a_form_with_two_outcomes_has_no_default(page, press, start, lab, posts, keys):
    run = start("react", temperatures=[400, 410, 420])
    page.goto("/inbox")
    page.get_by_label("Select all of").check()
    page.get_by_label("Reason, for the record").fill("too hot")
    page.keyboard.press(keys)
    expect(page.locator("#toasts")).to_contain_text(re.compile("."), timeout=10_000)
    assert (posts, len(lab.inbox())) == ([], 3)
    expect(page.locator("#toasts")).to_contain_text("Choose one of the buttons")
    press("Deny selected")
    expect(page.get_by_role("dialog")).to_contain_text("3 selected. Deny")
    page.get_by_role("dialog").get_by_text("Deny selected").click()
    assert all(result.endswith("too hot") for result in result_of(run))


def test_a_form_with_one_button_is_sent_by_the_keyboard(page, unfold, start):
    run = start("react", temperatures=[400])
    page.goto("/inbox")
    unfold("Deny")
    page.get_by_label("Why not?").fill("too hot")
    page.keyboard.press("Control+Enter")
    assert result_of(run)[0].endswith("too hot")


@pytest.mark.parametrize("then", ["Approve selected", "look at the next", "Approve"])
def test_a_typed_edit_is_never_dropped_unasked(page, press, unfold, start, lab, then):
    start("react", temperatures=[400, 410])
    page.goto("/inbox")
    page.get_by_label("Select run_reactor").first.check()
    unfold("Edit")
    page.get_by_role("textbox", name="Temperature").fill("350")
    if then == "look at the next":
        page.locator("a.request").last.click()
        expect(page.locator("article")).to_contain_text("410")
    if then == "Approve":
        unfold("Edit")
    press("Approve" if then == "Approve" else "Approve selected")
    expect(page.get_by_role("dialog")).to_contain_text("You typed an edit (temperature = 350)", timeout=10_000)
    press("Go back")
    assert len(lab.inbox()) == 2


@pytest.mark.parametrize("button", ["Drop", "Step"])
def test_a_double_click_in_the_queue_acts_once(page, press, lab, queued, posts, button):
    page.goto(f"/runs/{queued.id}/steer")
    press(button)
    expect(page.locator(".held")).to_have_count(2)
    page.get_by_role("button", name=button, exact=True).first.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.get_by_label("Break on an agent or tool").fill("simulate")
    press("Set")  # anything that the click sent would have gone before this
    expect(page.get_by_role("button", name="Clear simulate")).to_be_visible()
    assert (len(posts), len(lab.queue(queued))) == (2, 2)


def test_step_names_the_call_that_was_shown(page, press, lab, queued):
    page.route("**/pulse", lambda route: None)  # the page stays as it was loaded
    page.goto(f"/runs/{queued.id}/steer")
    lab.drop_queued(lab.queue(queued)[0])
    with page.expect_response("**/step") as answer:
        press("Step")
    page.expected_errors.append("status of 400")
    assert (answer.value.status, len(lab.queue(queued))) == (400, 2)


def test_play_all_leaves_what_came_to_a_breakpoint_unseen(owner, start, lab):
    run = start("pair_up")
    lab.set_breakpoint(run, "echo")
    lab.answer(run.waiting[0], "yes")
    *seen, unseen = [held.id for held in lab.queue(lab.resume(run))]
    assert owner.post(f"/api/runs/{run.id}/continue", json={"held": seen}).status_code == 200
    assert [held.id for held in lab.queue(run)] == [unseen]


def test_text_stays_text_unless_it_is_said_to_be_json(page, press, start, check_page):
    texts = ["[draft] use 700 eV", "1.10", "1e3", '{"a": 1}']
    run = start("listen", count=5)
    page.goto(f"/runs/{run.id}/steer")
    knob = page.get_by_role("form", name="build")
    knob.get_by_label("New value").fill("2.10")
    knob.get_by_label("Why").fill("newer")
    knob.get_by_role("button").click()
    expect(knob).to_contain_text("newer")
    message = page.locator("textarea[name*=body]")
    for text in texts:
        message.fill(text)
        press("Send")
        expect(message).to_have_value("", timeout=10_000)
    message.fill('{"a": 1}')
    page.get_by_label("It is JSON").check()
    check_page()
    press("Send")
    assert result_of(run) == [*texts, {"a": 1}, "2.10"]


def test_an_edit_takes_a_bare_fraction_and_clears_a_list(page, press, unfold, start):
    run = start("grind")
    page.goto("/inbox")
    unfold("Edit")
    page.get_by_label("Note").fill("1.10")
    page.get_by_label("Speed").fill(".5")
    page.get_by_label("Steps").fill("")
    press("Approve with this edit")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible(timeout=10_000)
    assert result_of(run) == ["1.10", 0.5, []]


@pytest.mark.parametrize(("typed", "answer"), [("5", 5), ("1.10", "1.10"), ("[later] yes", "[later] yes")])
def test_an_answer_of_no_declared_type_loses_nothing(page, press, start, typed, answer):
    run = start("linger")
    page.goto("/inbox")
    page.get_by_label("Your answer").fill(typed)
    press("Answer")
    assert result_of(run) == answer
