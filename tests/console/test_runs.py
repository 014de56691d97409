import csv
import io
import json

import pytest
from playwright.sync_api import expect
from waiting import until

import labwarden as lw
from labwarden.ledger.journal import Journal


def test_a_long_run_opens_without_its_journal_and_then_fills_in(page, owner, start, monkeypatch):
    page.goto("/inbox")  # the morning page would read the whole run as soon as it appeared
    run = start("repeat", value="x", calls=450)
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "load", None)
        first = owner.get(f"/runs/{run.id}").text
    assert "Reading the rest" in first and first.count("<b>echo</b>") == 99
    page.goto(f"/runs/{run.id}")
    expect(page.locator(".summary")).to_contain_text("450 calls")
    page.get_by_role("link", name="351 more").click()
    expect(page.locator("article .eyebrow")).to_contain_text("echo#99")


def test_a_long_fork_opens_without_its_parent_s_journal(lab, owner, start, monkeypatch):
    fork = lab.fork(start("repeat", value="x", calls=450), results={"repeat/echo#449": "y"})
    monkeypatch.setattr(Journal, "load", None)
    monkeypatch.setattr(Journal, "refresh", None)
    assert owner.get(f"/runs/{fork.id}").text.count(">reused<") == 99


def test_a_large_value_comes_on_demand_and_its_cut_off_is_stated(owner, start):
    run = start("repeat", value="0123456789", times=200_000)
    assert len(owner.get(f"/runs/{run.id}").text) < 50_000
    detail = owner.get(f"/runs/{run.id}", params={"at": "repeat/echo#0"}).text
    assert len(detail) < 50_000 and "The first 4,000 of 2,000,002 characters" in detail
    whole = owner.get(f"/runs/{run.id}/value", params={"path": "repeat/echo#0"}).json()["result"]
    assert whole == "0123456789" * 200_000


def test_odd_values_and_unknown_names_break_no_page(lab, owner, start):
    odd = [float("nan"), 10**400, b"\xff", "\ud800", {"items": [{}], "keys": None, "summary": 1}, [[], [{"a": 1}]]]
    for value in odd:
        run = start("repeat", value=value, calls=2)
        for path in ("", "?at=repeat/echo%230", "?q=a", "/graph", "/steer", "/forks"):
            assert owner.get(f"/runs/{run.id}{path}").status_code == 200, (value, path)
        for path in (f"/?run={run.id}", f"/suspects?source={run.id}", f"/api/runs/{run.id}/log?format=csv"):
            assert owner.get(path).status_code == 200, (value, path)
    for path, hint in [
        ("/runs/zz", "No run"),
        (f"/runs/{run.id}?at=repeat/eco%230", "Did you mean"),
        ("/inbox/zz", "No"),
    ]:
        answer = owner.get(path)
        assert answer.status_code == 400 and hint in answer.text


def test_the_tree_is_searched_and_says_what_agents_are_doing(page, start):
    sweep, reacting = start("sweep"), start("react", temperatures=[450])
    page.goto(f"/runs/{sweep.id}")
    page.keyboard.press("/")
    page.keyboard.type("simulate basis 315\n")
    expect(page.locator(".tree")).to_contain_text("2 matches")
    page.locator(".tree .row").last.click()
    expect(page.locator("article")).to_contain_text("the basis is too small")
    page.goto(f"/runs/{reacting.id}")
    expect(page.locator(".doing")).to_contain_text("react waits for a person about run_reactor")
    expect(page.locator(".doing")).to_contain_text("Why: The simulated yield peaks near 450 K.")


def test_a_message_is_edited_in_place_previewed_and_forked(page, press, unfold, start, lab, check_every_look):
    run = start("brief")
    page.goto(f"/runs/{run.id}")
    page.get_by_role("link", name="to worker").click()
    unfold("Edit the message and fork")
    page.get_by_label("In the fork it is").fill('{"temperature": 440}')
    press("Preview")
    expect(page.get_by_role("button", name="Fork", exact=True)).to_be_visible()
    page.get_by_label("In the fork it is").fill('{"temperature": 450}')
    expect(page.get_by_role("button", name="Fork", exact=True)).to_have_count(0)  # that preview was of 440
    press("Preview")
    expect(page.locator("#fork-result")).to_contain_text("1 call will run again")
    press("Fork")
    expect(page.locator(".minimap [aria-current]")).to_contain_text("1 edited, 1 ran, 1 reused")
    fork = lab.runs()[-1]
    until(lambda: fork.status == "completed")
    assert (run.result["yield"], fork.result["yield"]) == (0.8375, 0.9)
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".lanes text")).to_contain_text(["brief", "worker"])
    check_every_look()


def test_a_run_is_paused_stepped_tuned_and_played(page, press, unfold, start, lab, check_every_look):
    run = start("brief", ask_first=True)
    page.goto(f"/runs/{run.id}/steer")
    press("Pause")
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()
    page.goto(f"/inbox/{run.waiting[0]}")
    page.get_by_label("Your answer").fill("yes")
    press("Answer")
    expect(page.get_by_text("Answered.")).to_be_visible()
    page.goto(f"/runs/{run.id}/steer")
    expect(page.locator(".held")).to_contain_text("calls simulate")
    press("Step")
    expect(page.locator(".held")).to_contain_text("to worker")
    check_every_look()
    knob = page.get_by_role("form", name="exploration")
    knob.get_by_label("New value").fill("0.7")
    knob.get_by_label("Why").fill("look wider")
    knob.get_by_role("button").click()
    expect(knob).to_contain_text("look wider")
    unfold("Edit")
    page.get_by_label("The message").fill('{"temperature": 450}')
    press("Let it go as edited")
    expect(page.locator(".held")).to_contain_text("temperature=450 cutoff")
    press("Play")
    until(lambda: run.status == "completed")
    assert (run.result["yield"], run.result["exploration"]) == (0.9, 0.7)


def test_a_message_is_dropped_and_another_sent(page, press, start, lab):
    run = start("brief", ask_first=True)
    lab.set_breakpoint(run, "send")
    lab.answer(run.requests[0], "yes")
    page.goto(f"/runs/{run.id}/steer")
    page.get_by_label("Break on").fill("open_valve")
    press("Set")
    press("Drop")
    expect(page.locator(".held")).to_have_count(0)
    page.get_by_label("To", exact=True).fill("worker")
    page.get_by_label("Message", exact=True).fill('{"temperature": 450}')
    page.get_by_label("It is JSON").check()
    press("Send")
    until(lambda: run.status == "completed")
    assert run.result["yield"] == 0.9


def test_a_run_is_cancelled_and_another_undone(page, press, start, lab):
    waiting, plumbed = start("inquire"), start("plumb")
    for run, action in [(waiting, "Cancel run"), (plumbed, "Undo")]:
        page.goto(f"/runs/{run.id}")
        press(action)
        page.get_by_role("dialog").get_by_role("button", name=action).click()
        expect(page.get_by_role("button", name=action)).to_have_count(0)
    expect(page.get_by_role("heading", level=1)).to_contain_text("undo")
    assert (waiting.status, lab.runs()[-1].result["undone"]) == ("cancelled", ["plumb/open_valve#0"])


def test_stated_uncertainty_is_plotted(owner, start):
    start("sweep")
    morning = owner.get("/").text
    assert "20 of 30 candidates succeeded and 10 failed" in morning
    assert (morning.count('class="doubt"'), morning.count("<figure")) == (20, 1)


def test_imported_traces_are_ranked_opened_and_labelled(page, press, lab, owner, write, check_every_look):
    rows = [
        {
            "run": f"<b>r{n}",
            "outcome": "fail" if n % 2 else "pass",
            "agent": "coder",
            "action": action,
            "content": "<i>",
        }
        for n in range(30)
        for action in ("read", "delete" if n % 2 else "write", "test")
    ]
    lab.import_traces(write("night.jsonl", "\n".join(map(json.dumps, rows))))
    page.goto("/suspects")
    expect(page.locator(".heat .hot-4")).to_have_text(["+100"])
    page.get_by_role("link", name="Example 1 of delete").first.click()
    expect(page.get_by_role("heading", level=2)).to_have_text("coder / delete")
    expect(page.get_by_role("heading", level=1)).to_have_text("<b>r1")
    check_every_look()
    page.get_by_label("Your reason").fill("=it deleted the input")
    press("This step is the fault")
    expect(page.locator(".labelled")).to_contain_text("fail at step 1")
    people, models = (
        list(csv.DictReader(io.StringIO(owner.get(f"/api/labels?of={of}&format=csv").content.decode("utf-8-sig"))))
        for of in ("person", "model")
    )
    assert [(row["step"], row["reason"], row["kind"]) for row in people] == [("1", "'=it deleted the input", "person")]
    assert models == []


def test_a_source_is_never_a_file_on_the_server(owner, start, write):
    start("sweep")
    file = write("private.jsonl", '{"run": "a", "outcome": "fail", "agent": "confidential", "action": "x"}')
    assert owner.get("/api/locate", params={"source": str(file)}).status_code == 400
    assert "confidential" not in owner.get("/suspects", params={"source": str(file)}).text


def test_a_model_s_conversation_and_reply_are_shown(make_lab, owner):
    from pydantic_ai.models.test import TestModel

    scripted = lw.model(TestModel(custom_output_text="Try 450 K."))

    @lw.agent
    async def consult():
        return await scripted("Which temperature?")

    run = make_lab().run(consult)
    detail = owner.get(f"/runs/{run.id}", params={"at": "consult/model#0"}).text.partition("<article>")[2]
    assert all(words in detail for words in ("Which temperature?", "Try 450 K.", "Edit the reply and fork"))


@pytest.mark.parametrize("store_kind", ["postgres"])
def test_the_console_works_on_postgresql(owner, start):
    sweep, run = start("sweep"), start("react", temperatures=[450])
    [asked] = owner.get("/api/inbox").json()
    pages = ["/inbox", "/runs", "/suspects", "/team", "/metrics", "/plans", "/board", f"/?run={sweep.id}"]
    for path in [*pages, *(f"/runs/{run.id}{tab}" for tab in ("", "/graph", "/steer", "/forks"))]:
        assert owner.get(path).status_code == 200, path
    owner.post("/api/approve", json={"requests": [{"id": asked["id"], "shown": asked["shown"]}]})
    until(lambda: run.status == "completed")
