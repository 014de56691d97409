from playwright.sync_api import expect
from waiting import until


def result_of(run):
    until(lambda: run.status == "completed")
    return run.result


def test_a_request_shows_what_is_at_stake_and_an_edit_passes_the_contract(page, press, unfold, start, check_page):
    run = start("react", temperatures=[450])
    page.goto("/inbox")
    for words in ("300 to 500 K", "It cannot be undone", "4 lab hours", "in 12 h", "yield peaks near 450 K"):
        expect(page.locator("article")).to_contain_text(words)
    unfold("Edit")
    page.get_by_label("Temperature").fill("300 °C")
    press("Approve with this edit")
    expect(page.get_by_role("alert")).to_contain_text("above the limit of 500 K")
    check_page()
    page.expected_errors.append("status of 400")  # the browser logs the refusal
    page.get_by_label("Temperature").fill("126.85 °C")
    press("Approve with this edit")
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert result_of(run) == [{"temperature": 400}]


def test_requests_are_decided_by_keyboard_and_in_a_batch(page, press, start, lab):
    run = start("react", temperatures=[400, 410, 420, 430])
    page.goto("/inbox")
    page.keyboard.press("j")
    expect(page.locator("article")).to_contain_text("410")
    page.keyboard.press("d")
    page.keyboard.type("a known dead end\n")
    expect(page.locator(".entry")).to_have_count(3)
    page.keyboard.press("a")
    assert len(lab.inbox()) == 3
    page.keyboard.press("Enter")
    expect(page.locator(".entry")).to_have_count(2)
    page.get_by_label("Select all of").check()
    press("Approve selected")
    expect(page.get_by_role("dialog")).to_contain_text("2 selected · 8 lab hours · 2 cannot be undone")
    page.get_by_role("dialog").get_by_text("Approve selected").click()
    first, denied, *rest = result_of(run)
    assert [first, *rest] == [{"temperature": kelvin} for kelvin in (400, 420, 430)]
    assert denied.endswith(": a known dead end")


def test_questions_options_and_doubts_are_settled(page, press, unfold, start, lab, check_page):
    asking, picking, pumping = start("inquire"), start("pick"), start("pump")
    page.goto(f"/inbox/{asking.waiting[0]}")
    page.get_by_label("Your answer").fill("450 K")
    press("Answer")
    page.get_by_role("link", name="Which support?").click()  # it arrives by itself
    press("silica")
    assert result_of(asking) == [450, "silica"]

    page.goto(f"/inbox/{picking.waiting[0]}")
    check_page()
    press("Rate it 4 of 5")
    expect(page.get_by_label("Rate it 4 of 5")).to_have_attribute("aria-pressed", "true")
    press("Approve option 2")
    assert result_of(picking) == {"temperature": 400}

    page.goto(f"/inbox/{pumping.waiting[0]}")
    unfold("It happened")
    page.get_by_label("Its result").fill("2.4")
    press("Record it as done")
    assert result_of(pumping) == 2.4
    assert lab.metrics()["ratings"]["mean"] == 4


def test_a_notification_s_link_works_on_a_phone(page, press, start, lab, check_page):
    run = start("react", temperatures=[450])
    asked = run.waiting[0]
    page.goto("about:blank")
    page.context.clear_cookies()
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/requests/{asked}")
    check_page()
    page.get_by_label("Your token").fill(lab.people.add("Ada"))
    press("Sign in")
    expect(page.locator("article")).to_contain_text("run_reactor")
    check_page()
    assert run.waiting == [asked]
    press("Approve")
    assert result_of(run) == [{"temperature": 450}]
    assert run.calls()[0]["approved_by"] == ["Ada"]


def test_live_updates_keep_what_is_typed_and_never_swap_the_open_request(page, press, unfold, start, lab):
    first, _ = start("react", temperatures=[400, 410]).requests
    page.goto("/inbox")
    unfold("Deny")
    page.get_by_label("Why not?").fill("half a thought")
    start("inquire")
    expect(page.get_by_role("link", name="How hot?")).to_be_visible()
    expect(page.get_by_label("Why not?")).to_have_value("half a thought")
    lab.deny(first)
    expect(page.get_by_text("has changed or been decided")).to_be_visible()
    expect(page.get_by_role("button", name="Approve", exact=True)).to_be_disabled()
    unfold("Deny")
    press("Approve")
    expect(page.get_by_role("alert")).to_contain_text("already denied")
    page.expected_errors.append("status of 400")
    assert len(lab.inbox()) == 2


def test_a_lost_connection_is_shown_and_recovers(page, start):
    page.goto("/inbox")
    page.context.set_offline(True)
    expect(page.get_by_role("alert")).to_contain_text("connection to the console is lost")
    start("inquire")
    page.context.set_offline(False)
    expect(page.get_by_role("link", name="How hot?")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    page.expected_errors.append("Failed to load resource: net::")


def test_a_restarted_console_asks_to_sign_in_again(page, lab):
    with lab.console(port=0) as first:
        page.goto(first.link())
    expect(page.get_by_role("alert")).to_contain_text("is lost")
    with lab.console(port=first.port):
        expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    page.expected_errors.append("Failed to load resource")


def test_a_run_that_cannot_go_on_says_why_and_can_be_resumed(page, press, lab, copy_of_workshop):
    run = lab.run(f"{copy_of_workshop}:react", {"temperatures": [450]})
    moved = copy_of_workshop.rename(copy_of_workshop.with_suffix(".moved"))
    page.goto("/inbox")
    press("Approve")
    expect(page.get_by_text("could not go on")).to_contain_text("copied_workshop.py")
    moved.rename(copy_of_workshop)
    page.get_by_role("link", name=f"Run {run.id}").click()
    press("Resume")
    assert result_of(run) == [{"temperature": 450}]


def test_the_stop_switch_holds_an_approved_call_until_it_is_lifted(page, press, start, lab):
    run = start("react", temperatures=[450])
    page.goto("/inbox")
    press("Stop everything")
    page.get_by_role("dialog").get_by_text("Stop everything").click()
    expect(page.get_by_text("The lab is stopped.").first).to_be_visible()
    press("Approve")
    until(lambda: run.status == "paused")
    press("Lift the stop")
    page.get_by_role("dialog").get_by_text("Lift the stop").click()
    assert result_of(run) == [{"temperature": 450}]


def test_text_from_agents_stays_text(page, start):
    markup = '"><img src=x id=planted><script>document.title="ran"</script>\u202e'
    run = start("repeat", value=markup)
    start("inquire", question=markup)
    for path in ("/inbox", f"/?run={run.id}", f"/runs/{run.id}?at=repeat/echo%230", f"/runs/{run.id}/graph"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text("<img src=x")
        assert page.locator("#planted, main script").count() == 0
        assert "\u202e" not in page.locator("main").inner_text()


def test_the_second_half_of_a_double_click_approves_nothing(page, press, start, lab):
    first, second = start("react", temperatures=[400, 410]).requests
    page.goto("/inbox")
    press("Approve")
    expect(page.locator("article")).to_contain_text("410")
    page.get_by_role("button", name="Approve", exact=True).hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    press("Rate it 3 of 5")  # anything that the click sent would have gone before this
    expect(page.get_by_label("Rate it 3 of 5")).to_have_attribute("aria-pressed", "true")
    assert (lab.request(first).state, lab.request(second).state) == ("approved", "open")


def test_a_standing_grant_approves_within_its_bounds(page, press, unfold, start, lab):
    start("react", temperatures=[400, 410, 420])
    page.goto("/inbox")
    unfold("Approve ahead")
    page.get_by_label("At most this many lab hours").fill("8")
    unfold("2 other requests")
    others = [page.locator("article").get_by_label(f"temperature={kelvin}") for kelvin in (410, 420)]
    for other in others:
        other.check()
    page.expected_errors.append("400")
    press("Give the grant")
    expect(page.locator("article")).to_contain_text("No grant was given")
    others[1].uncheck()
    press("Give the grant")
    expect(page.locator(".entry")).to_have_count(1)
    assert lab.grants.list()[0].cost == {"lab_hours": 8}
