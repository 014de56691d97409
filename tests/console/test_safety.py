import csv
import io
import json
import re
import signal
import socket

import httpx
import pytest

from labwarden.console import sessions


def seen(request):
    return {"requests": [{"id": request.id, "shown": request.shown}]}


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture
def asked(start):
    return start("react", temperatures=[450]).requests[0]


def routes(owner):
    paths = owner.get("/api/openapi.json").json()["paths"]
    return [(method.upper(), path) for path, methods in paths.items() for method in methods]


def test_every_route_needs_a_person(owner, stranger, asked):
    for method, path in routes(owner):
        assert stranger.request(method, re.sub(r"\{.*?\}", "x", path), json={}).status_code == 401, path
    for path in ("/", "/inbox", f"/requests/{asked.id}", f"/runs/{asked.run}", "/team", "/metrics", "/suspects"):
        assert stranger.get(path).headers["location"].startswith("/sign-in?next="), path


def test_a_link_signs_in_once(console, stranger, asked):
    link = console.link()
    cookie = stranger.get(link).headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite=lax" in cookie
    assert stranger.get("/api/whoami").json()["via"] == "account"
    stranger.cookies.clear()
    assert stranger.get(link).status_code == 401
    assert stranger.get("/api/whoami").status_code == 401


def test_an_old_link_does_not_sign_in(console, stranger, monkeypatch):
    monkeypatch.setattr(sessions, "LINK_LIFETIME", -1)
    assert stranger.get(console.link()).status_code == 401


@pytest.mark.parametrize("onward", ["//127.0.0.1:1/", "/\\127.0.0.1:1", "http://127.0.0.1:1/", "/\t/127.0.0.1:1"])
def test_signing_in_leads_only_to_the_console(console, stranger, onward):
    code = console.link().partition("code=")[2]
    assert stranger.get("/sign-in", params={"code": code, "next": onward}).headers["location"] == "/"


def test_signing_out_ends_the_session(owner):
    cookies = dict(owner.cookies)
    owner.post("/sign-out")
    owner.cookies.update(cookies)
    assert owner.get("/api/whoami").status_code == 401


def test_an_action_is_recorded_under_the_token_s_holder(lab, stranger, asked):
    assert stranger.post("/api/deny", json=seen(asked), headers=bearer(lab.people.add("Ada"))).status_code == 200
    assert [(made["by"], made["via"]) for made in lab.decisions(asked)] == [("Ada", "token")]


def test_a_revoked_token_ends_its_session_and_an_empty_one_is_not_the_owner(lab, stranger, asked):
    stranger.post("/sign-in", json={"token": lab.people.add("Ada")})
    assert stranger.get("/api/whoami").json()["name"] == "Ada"
    lab.people.revoke("Ada")
    assert stranger.get("/api/whoami").status_code == 401
    assert stranger.post("/sign-in", json={"token": ""}).status_code == 401
    assert stranger.get("/api/whoami", headers={"Authorization": "Bearer"}).status_code == 401


def test_scopes_hold(lab, stranger, asked):
    viewer, outsider = bearer(lab.people.add("Vi", ["view"])), bearer(lab.people.add("Bot", ["tasks.start"]))
    assert stranger.get("/api/inbox", headers=outsider).status_code == 403
    assert "lets you look, not decide" in stranger.get("/inbox", headers=viewer).text
    before = lab._store.head("lab").seq
    for path, body in [("approve", seen(asked)), ("stop", {}), (f"runs/{asked.run}/resume", {})]:
        assert stranger.post(f"/api/{path}", json=body, headers=viewer).json()["code"] == "scope"
    assert lab._store.head("lab").seq == before


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"X-CSRF-Token": ""}, 403),
        ({"X-CSRF-Token": "wrong"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "localhost.example"}, 421),
    ],
)
def test_a_request_from_elsewhere_decides_nothing(lab, owner, asked, headers, status):
    assert owner.post("/api/approve", json=seen(asked), headers=headers).status_code == status
    assert lab.request(asked).state == "open"


def test_a_tunnel_may_change_the_port_and_a_proxy_must_be_named(lab, owner):
    assert owner.get("/", headers={"Host": "localhost:9000", "Origin": "http://localhost:9000"}).status_code == 200
    through_proxy = {"Host": "lab.example", "Origin": "https://lab.example"}
    assert owner.get("/sign-in", headers=through_proxy).status_code == 421
    with lab.console(port=0, url="https://lab.example") as named:
        assert "Secure" in httpx.get(named.link(), headers=through_proxy, trust_env=False).headers["set-cookie"]


def test_every_answer_carries_a_strict_policy(owner):
    for path in ("/", "/nowhere", "/api/inbox", "/static/main.js"):
        policy = owner.get(path).headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_opening_links_changes_nothing(lab, owner, asked):
    before = lab.verify().records
    for _, path in routes(owner):
        owner.get(re.sub(r"\{.*?\}", asked.id, path.replace("{run}", asked.run)), params=seen(asked)["requests"][0])
    assert "Approve" in owner.get(f"/requests/{asked.id}?approve=1").text
    assert lab.verify().records == before


def test_a_settled_request_is_refused(lab, owner, asked):
    lab.deny(asked)
    assert "already denied" in owner.post("/api/approve", json=seen(asked)).json()["error"]


def test_a_request_that_another_approver_changed_is_refused(make_lab, start, owner):
    lab = make_lab("agents: {operator: {tools: [run_reactor]}}\ntools: {run_reactor: {approvals: 2}}")
    asked = start("react", temperatures=[450]).requests[0]
    lab.acting_as(lab.people.add("Ada")).approve(asked, edit={"temperature": 499})
    assert "has changed since you saw it" in owner.post("/api/approve", json=seen(asked)).json()["error"]
    assert lab.request(asked).votes == ["Ada"]


@pytest.mark.parametrize(
    "change", [{"edits": {"temperature": 400}}, {"requests": [{"id": "x"}]}, {"requests": []}, {"edit": {"heat": 1}}]
)
def test_a_malformed_decision_is_explained_and_decides_nothing(lab, owner, asked, change):
    answer = owner.post("/api/approve", json=seen(asked) | change)
    assert (answer.status_code, answer.json()["ok"], lab.request(asked).state) == (400, False, "open")


def test_a_huge_or_broken_body_is_refused(owner):
    as_json = {"Content-Type": "application/json"}
    assert owner.post("/api/stop", content=b" " * (5 << 20), headers=as_json).status_code == 413
    assert owner.post("/api/stop", content=b'{"reason": ', headers=as_json).status_code == 400


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1+1", "@SUM(1)", " =1", "\t1"])
def test_text_stays_text_in_a_spreadsheet(start, owner, text):
    exported = owner.get(f"/api/runs/{start('repeat', value=text).id}/log?format=csv")
    [row] = csv.DictReader(io.StringIO(exported.content.decode("utf-8-sig")))
    assert row["label"] == row["result"] == f"'{text}"


def test_the_command_listens_on_loopback_and_explains_a_taken_port(cli, asked):
    process = cli.start("console", "--port", 0, "--json")
    served = json.loads("".join(process.stdout.readline() for _ in range(5)))
    with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as client:
        assert "1 request waits" in client.get(served["link"]).text
    with pytest.raises(OSError):  # a server on every address would answer on this one too
        socket.create_connection(("127.0.0.2", served["port"]), timeout=2)
    taken = cli("console", "--port", served["port"])
    assert (taken.code, "Choose another with --port" in taken.err) == (2, True)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 0
