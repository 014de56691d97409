"""The inbox and the queue say what is so, and a decision reaches no further than what was shown."""

import asyncio
import re
from pathlib import Path

from playwright.sync_api import expect
from waiting import until

import labwarden as lw

SOON = {"timeout": 20_000}


def test_a_grant_covers_the_open_request_and_only_those_others_that_are_ticked(page, press, unfold, start, lab):
    run = start("react", temperatures=list(range(400, 408)))
    page.goto(f"/inbox/{run.requests[6].id}")
    unfold("Approve ahead")
    press("Give the grant")
    until(lambda: lab.grants.list())
    assert [lab.request(use).args["temperature"] for use in lab.grants.list()[0].uses] == [406]
    until(lambda: any(call["status"] == "ok" for call in run.calls()) and not run.live)
    assert len(lab.inbox()) == 7

    page.goto(f"/inbox/{lab.inbox()[0].id}")
    unfold("Approve ahead")
    unfold("6 other requests")
    page.locator("article").get_by_label("temperature=403").check()
    press("Give the grant")
    expect(page.locator(".entry")).to_have_count(5)
    assert [lab.request(use).args["temperature"] for use in lab.grants.list()[1].uses] == [400, 403]


def test_a_grant_of_twelve_calls_covers_twelve(page, press, unfold, start, lab):
    start("react", temperatures=[400])
    page.goto("/inbox")
    unfold("Approve ahead")
    page.get_by_label("At most this many calls").fill("12")
    page.get_by_label("At most this many lab hours").fill("")
    press("Give the grant")
    until(lambda: lab.grants.list())
    assert len(start("react", temperatures=list(range(410, 422))).requests) == 1


def test_a_vote_shows_as_in_and_then_as_lapsed(page, press, start, lab):
    contract = Path("contract.yaml")
    contract.write_text(contract.read_text().replace("expire_after: 12 h", "approvals: 2"))
    (request,) = start("react", temperatures=[400]).requests
    lab.acting_as(lab.people.add("Ada", ["view", "approve"])).approve(request)
    lab.people.revoke("Ada")
    page.goto("/inbox")
    expect(page.locator("article")).to_contain_text("Ada's approval no longer counts: their token was revoked", **SOON)
    press("Approve")
    expect(page.locator("#toasts")).to_contain_text("It needs another person's too")
    expect(page.locator("article")).to_contain_text("1 of 2, yours is in")
    expect(page.get_by_role("button", name="Approve", exact=True)).to_have_count(0)


def test_a_filter_shows_with_what_it_hides(page, press, start, lab, copy_of_workshop, check_every_look):
    start("react", temperatures=[400])
    lab.run(f"{copy_of_workshop}:react", {"temperatures": [410, 420]}, campaign="others")
    page.goto("/inbox?campaign=trials")
    press("Approve")
    expect(page.get_by_text("No request fits these filters")).to_be_visible(**SOON)
    expect(page.get_by_label("Campaign")).to_have_value("trials")
    expect(page.locator("#filtered")).to_contain_text("hide 2 other requests")
    check_every_look()
    page.get_by_role("link", name="Show all").click()
    expect(page.locator(".entry")).to_have_count(2)


def test_a_changed_tool_shows_its_changed_lines(page, press, lab, copy_of_workshop, check_page):
    lab.run(f"{copy_of_workshop}:grind")
    page.goto("/inbox")
    copy_of_workshop.write_text(copy_of_workshop.read_text().replace("[note, speed,", "[note, 1000 * speed,"))
    press("Approve")
    expect(page.locator("article")).to_contain_text("mill has changed since it was approved", **SOON)
    expect(page.locator("article pre")).to_contain_text("+    return [note, 1000 * speed, steps]")
    check_page()


def test_a_message_to_an_agent_that_has_returned_is_undelivered(page, press, start, lab, cli):
    run = start("linger")
    page.goto(f"/runs/{run.id}/steer")
    page.get_by_label("To", exact=True).fill("trial")
    page.locator("textarea[name*=body]").fill("use 700 eV")
    press("Send")
    expect(page.locator("#sent")).to_contain_text(re.compile("undelivered.*trial has returned", re.DOTALL), **SOON)
    until(lambda: any(call["kind"] == "message" for call in run.calls(effects=True)) and not run.live)
    assert [call["outcome"] for call in run.calls(effects=True) if call["kind"] == "message"] == ["undelivered"]
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_role("img", name="undelivered")).to_be_visible()
    assert cli("send", run.id, "again", "--to", "trial").out.startswith("Undelivered: trial has returned")


def test_a_live_fork_asks_as_its_box_says_where_the_contract_would_not(page, press, unfold, start, lab):
    run = start("plumb_if", wanted=False)
    page.goto(f"/runs/{run.id}")
    unfold("Edit the input and fork")
    page.get_by_label("Wanted").fill("true")
    page.get_by_label("Really make calls").check()
    press("Preview")
    press("Fork")
    page.wait_for_url("**/forks")
    fork = lab.get(page.url.split("/")[-2])
    until(lambda: fork.status in ("waiting", "completed"))
    assert [request.tool for request in fork.requests] == ["open_valve"]


def test_a_page_names_no_flag_or_argument(page, owner, start, lab):
    failing = start("sweep", count=6)
    for address, body in [
        ("/api/locate/confirm", {"source": failing.id, "by": "trial", "trials": 0}),
        (f"/runs/{failing.id}/preview", {"at": "sweep/trial#0"}),
    ]:
        assert not re.search("--|`", owner.post(address, json=body).json()["error"])
    stuck = lab.fork(start("plumb_if"), input={"wanted": True})
    lab.stop()
    for run, says in [(stuck, "stand-in"), (start("plumb"), "stopped the lab")]:
        for address in (f"/runs/{run.id}", f"/?run={run.id}"):
            page.goto(address)
            text = page.locator("main").inner_text()
            assert says in text
            assert not re.search(" --[a-z]", text)


def test_a_batch_s_total_leaves_out_a_call_whose_edit_has_changed_its_cost(page, make_lab, lab):
    @lw.tool(effect="irreversible", cost=lambda hours: {"lab_hours": hours})
    def anneal(hours: float) -> None: ...

    @lw.agent
    async def bake():
        await asyncio.gather(anneal(1), anneal(2))

    run = make_lab("agents: {bake: {tools: [anneal]}}\ntools: {anneal: {approvals: 2}}").run(bake)
    lab.acting_as(lab.people.add("Ada", ["view", "approve"])).approve(run.requests[0], edit={"hours": 90})
    page.goto("/inbox")
    page.get_by_label("Select all of").check()
    expect(page.locator("#batch output")).to_contain_text("2 lab hours · 1 edited, at a cost not known", **SOON)
