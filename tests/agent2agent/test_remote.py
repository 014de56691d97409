import asyncio
import json
import socket
from typing import Annotated

import httpx
import pytest
from agent2agent.wire import PROVIDER, little_server, message, ours, result
from waiting import until

import labwarden as lw

CARD = "/.well-known/agent-card.json"


@pytest.fixture
def provider(serve, other_lab):
    return serve(lab=other_lab)


def remote(provider, skill, **options):
    return lw.remote(provider.url, skill, **{"token": provider.token, "effect": "sandboxed", **options})


def calling(tool, *args, **kwargs):
    @lw.agent
    async def main():
        return await tool(*args, **kwargs)

    return main


def failure(lab, tool, *args, **kwargs):
    run = lab.run(calling(tool, *args, **kwargs))
    assert run.status == "failed"
    return run.error


@pytest.fixture
def dead_url():
    """A port that we hold, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def test_a_remote_call_is_gated_and_recorded_and_its_progress_is_forwarded(provider, make_lab, other_lab):
    def shape(temperature: Annotated[float, lw.Unit("degC")], steps: int = 4) -> dict: ...

    predict = remote(provider, "predict", like=shape, cost={"gpu_hours": 2})
    lab = make_lab("""
        budget: {gpu_hours: 10}
        agents: {main: {tools: [predict]}}
        tools: {predict: {limits: {temperature: [300 K, 500 K]}}}
    """)
    assert "above the limit" in failure(lab, predict, 400)
    assert other_lab.runs() == []
    heard = []
    run = lab.run(calling(predict, 126.85), observer=heard.append)
    assert run.result == {"temperature": pytest.approx(400), "fraction": pytest.approx(0.4)}
    (row,) = run.calls()
    assert (row["tool"], row["cost"]) == ("predict", {"gpu_hours": 2})
    progress = [report for report in heard if report["kind"] == "progress"]
    assert [report["fraction"] for report in progress if report["fraction"]] == [0.25, 0.5, 0.75, 1]
    assert [report["partial"] for report in progress if "partial" in report] == [{"step": 2}, {"step": 4}]
    assert provider.token not in json.dumps(heard)


def test_with_no_declared_effect_a_remote_call_asks_first(provider, lab, other_lab):
    run = lab.run(calling(lw.remote(provider.url, "greet", token=provider.token), "Ada"))
    assert (run.status, other_lab.runs()) == ("waiting", [])
    lab.approve(run.waiting)
    assert lab.resume(run).result == "Hello, Ada"
    provider.stop()
    assert lab.resume(run).result == "Hello, Ada"


def test_numbers_and_files_arrive_unchanged(provider, lab, write):
    value = {"seed": 2**63 + 1, "whole": 2.0, "count": 3, "$": "file", "none": None, "text": "Å"}
    assert repr(lab.run(calling(remote(provider, "echo"), value=value)).result) == repr(value)
    source = lw.File(write("POSCAR.txt", "Ni3Al12\n"))
    for copies in (1, 200_000):
        returned = lab.run(calling(remote(provider, "copy"), source=source, copies=copies)).result
        assert returned["output"].read_text() == "Ni3Al12\n" * copies
        assert returned["output"].path.is_relative_to(lab.store.folder)


def test_what_does_not_fit_the_card_or_is_refused_starts_nothing_and_costs_nothing(provider, lab, other_lab):
    predict = remote(provider, "predict", cost={"gpu_hours": 2})
    assert "Nothing was sent" in failure(lab, predict, temperature=400, steps="many")
    assert "Did you mean 'predict'" in failure(lab, remote(provider, "predikt"))
    assert "unknown, expired or revoked" in failure(lab, remote(provider, "greet", token="lw_wrong"), "Ada")
    assert other_lab.runs() == [] and not any(row["spent"] for row in lab.budget())


@pytest.mark.parametrize("effect", ["sandboxed", "irreversible"])
def test_the_agent_answers_what_it_can_and_a_person_the_rest(provider, make_lab, other_lab, effect):
    clarify = remote(provider, "clarify", effect=effect)
    lab = make_lab("agents: {main: {tools: [clarify, look_up]}}\ntools: {clarify: {approvals: 0}}")
    looked_up = []

    @lw.tool(effect="read")
    def look_up() -> int:
        looked_up.append(1)
        return 520

    @lw.agent
    async def main():
        return await clarify.answering(lambda asked: look_up() if "cutoff" in asked.text else None)()

    run = lab.run(main)
    (request,) = lab.inbox()
    assert (run.status, request.kind, request["choices"]) == ("waiting", "question", ["PBE", "RPBE"])
    assert lab.resume(run).waiting == [request.id]
    lab.answer(request, "RPBE")
    assert lab.resume(run).result == {"cutoff": 520, "functional": "RPBE"}
    assert (looked_up, len(other_lab.runs())) == ([1], 1)
    assert [row["tool"] for row in run.calls()] == ["look_up", "clarify"]


@pytest.mark.parametrize("how", ["cancel", "deny"])
def test_giving_up_on_a_question_cancels_the_remote_task(provider, lab, other_lab, how, dead_url):
    run = lab.run(calling(remote(provider, "clarify", fallback=dead_url)))
    if how == "cancel":
        assert lab.cancel(run).status == "cancelled"
    else:
        lab.deny(run.waiting, reason="no idea")
        assert "(Declined)" in lab.resume(run).error
    until(lambda: other_lab.runs()[0].status == "cancelled")
    assert lab.inbox() == other_lab.inbox() == []


def test_an_agent_that_stops_waiting_cancels_the_remote_task(provider, lab, other_lab, tmp_path):
    slow = remote(provider, "slow")

    @lw.tool(effect="read")
    def notice_it_began() -> None:
        until((tmp_path / "holding").exists)

    @lw.agent
    async def main():
        waiting = asyncio.ensure_future(slow(folder=str(tmp_path)))
        await notice_it_began()
        waiting.cancel()

    assert [row["status"] for row in lab.run(main).calls()] == ["ok", "cancelled"]
    until(lambda: other_lab.runs()[0].status == "cancelled")


def test_a_call_waits_while_a_person_at_the_provider_decides_and_a_no_is_not_shopped_around(
    provider, lab, other_lab, tmp_path
):
    run = lab.start(calling(remote(provider, "synthesize", fallback=provider.url), folder=str(tmp_path)))
    other_lab.deny(until(other_lab.inbox), reason="not today")
    assert "not today" in run.wait(60).error
    assert len(other_lab.runs()) == 1


def test_a_call_that_times_out_is_cancelled_there_and_falls_back(serve, provider, lab, other_lab, write, tmp_path):
    quick = "import labwarden as lw\n@lw.agent\nasync def slow(folder: str):\n    return 'at once'"
    spare = serve(target=write("quick.py", quick))
    tokens = {provider.url: provider.token, spare.url: spare.token}
    slow = remote(provider, "slow", fallback=spare.url, token=tokens, timeout=1, retry=30)
    run = lab.run(calling(slow, folder=str(tmp_path)))
    assert run.result == "at once"
    assert "Timeout" in run.calls()[0]["failed_attempts"][0]
    until(lambda: {task.status for task in other_lab.runs()} <= {"cancelled"})


def test_cancelling_an_irreversible_call_at_a_question_stops_it_there_and_leaves_it_in_doubt(provider, lab, other_lab):
    run = lab.start(calling(remote(provider, "clarify", effect="irreversible")))
    lab.approve(until(lab.inbox))
    until(lambda: [request for request in lab.inbox() if request.kind == "question"])
    lab.cancel(run)
    assert run.wait(60).status == "cancelled"
    until(lambda: other_lab.runs()[0].status == "cancelled")
    assert [request.kind for request in lab.inbox()] == ["in-doubt"]


def test_a_fork_reuses_a_remote_call_and_is_no_task_of_the_caller(serve, provider, lab, other_lab, write):
    middle = f"""
        import labwarden as lw
        clarify = lw.remote({provider.url!r}, "clarify", token={provider.token!r}, effect="sandboxed")

        @lw.agent
        async def relay(scale: int):
            return scale * (await clarify.answering(lambda asked: "PBE" if asked.choices else 5)())["cutoff"]
    """
    caller = serve(target=write("middle.py", middle))
    task = caller.send(message("relay", {"scale": 1}))
    assert lab.fork(task["id"], input={"scale": 2}).result == 2 * result(task) == 10
    assert len(other_lab.runs()) == caller.call("ListTasks")["totalSize"] == 1


def test_a_killed_caller_re_attaches_to_its_task(provider, lab, other_lab, cli, write, tmp_path):
    flow = f"""
        import labwarden as lw
        slow = lw.remote({provider.url!r}, "slow", token={provider.token!r}, effect="sandboxed")

        @lw.agent
        async def main():
            return await slow(folder={str(tmp_path)!r})
    """
    process = cli.start("run", f"{write('flow.py', flow)}:main")
    until((tmp_path / "holding").exists)
    process.kill(), process.wait()
    (tmp_path / "go").touch()
    assert lab.resume(lab.runs()[0]).result == "released"
    assert len(other_lab.runs()) == 1


def test_a_call_outlasts_a_restart_of_its_provider(serve, lab, other_lab, tmp_path):
    first = serve(lab=other_lab)
    run = lab.start(calling(remote(first, "slow", patience=120), folder=str(tmp_path)))
    until((tmp_path / "holding").exists)
    first.stop()
    (tmp_path / "go").touch()
    serve(lab=other_lab, port=int(first.url.rpartition(":")[2]))
    assert run.wait(60).result == "released"
    assert len(other_lab.runs()) == 1


def test_a_fallback_keeps_the_failed_sub_task_and_tells_whoever_called_us(serve, provider, lab, write, dead_url):
    middle = f"""
        import labwarden as lw
        greet = lw.remote({dead_url!r}, "greet", fallback={provider.url!r}, token={provider.token!r}, effect="read")
        broken = lw.remote({provider.url!r}, "broken", token={provider.token!r}, effect="read", retry=1)

        @lw.agent
        async def relay(name: str):
            try:
                await broken()
            except lw.ToolFailed:
                return await greet(name=name)
    """
    caller = serve(target=write("middle.py", middle))
    task = caller.send(message("relay", "Ada", contextId="study-7"))
    assert result(task) == "Hello, Ada"
    subtasks = ours(task)["subtasks"]
    assert [(one["state"], one["fallback"]) for one in subtasks] == [
        ("failed", False),
        ("failed", True),
        ("failed", False),
        ("completed", True),
    ]
    assert "no licence" in subtasks[0]["error"] and dead_url in subtasks[2]["error"]
    sent = provider.call("GetTask", id=subtasks[3]["task"])["history"][0]
    assert (sent["contextId"], sent["referenceTaskIds"]) == ("study-7", [task["id"]])
    assert ours(sent)["delegation"] == ["a2a-client"]


def test_a_lost_irreversible_call_is_in_doubt_and_goes_to_no_other_provider(serve, lab, other_lab, tmp_path):
    first, second = serve(lab=other_lab), serve(target=f"{PROVIDER}:slow")
    tokens = {first.url: first.token, second.url: second.token}
    slow = lw.remote(first.url, "slow", fallback=second.url, token=tokens, patience=0.1)
    run = lab.start(calling(slow, folder=str(tmp_path)))
    lab.approve(until(lab.inbox))
    until((tmp_path / "holding").exists)
    first.stop()
    assert until(lab.inbox)[0].kind == "in-doubt"
    assert len(lab.runs()) == 1
    lab.deny(lab.inbox())
    assert run.wait(60).status == "failed"


def test_a_card_that_is_altered_unsigned_or_signed_by_another_key_gets_no_token(provider, lab, other_lab):
    card, keys = (httpx.get(provider.url + path).json() for path in (CARD, "/.well-known/jwks.json"))
    served, seen = {}, []

    def respond(path, headers, body):
        seen.append((body, headers["Authorization"]))
        return 200, served if path == CARD else keys

    with little_server(respond) as url:
        lab.people.add("someone", ["view"])
        greet = lw.remote(url, "greet", token=provider.token, effect="read")
        for words, changed in [
            ("was altered", json.loads(json.dumps(card).replace(provider.url, url))),
            ("was altered", json.loads(json.dumps(card).replace('"unit": "K"', '"unit": "degC"'))),
            ("not signed", {**card, "signatures": []}),
            ("sends callers to", card),
            ("not an agent card", {"skills": 3}),
        ]:
            served = changed
            assert words in failure(lab, greet, "Ada")
        assert set(seen) == {(None, None)}
    wrong, right = (one.store.folder / "public.pem" for one in (lab, other_lab))
    assert "another key" in failure(lab, remote(provider, "greet", key=wrong), "Ada")
    assert other_lab.runs() == []
    assert lab.run(calling(remote(provider, "greet", key=right), "Ada")).result == "Hello, Ada"


def test_the_registry_finds_agents_and_notices_a_changed_card_or_key(serve, lab, other_lab, cli, tmp_path):
    provider = serve(lab=other_lab)
    predict = lw.remote(skill="predict", token=provider.token, effect="read")
    assert "cards add" in failure(lab, predict, temperature=400)
    assert cli("cards", "add", provider.url, "--json").json[0]["signed"]
    assert [row["skill"] for row in lab.cards.list(takes=["temperature"], gives=["fraction"])] == ["predict"]
    assert [row["skill"] for row in lab.cards.list(skill="operator")] == ["predict"]
    assert lab.cards.list(skill="predict", takes=["pressure"]) == []
    lab.board.post("Ni3Al")  # the board's cards share the lab chain with these
    assert (len(lab.board.list()), len(lab.cards.list(skill="predict"))) == (1, 1)
    for _ in range(2):
        assert lab.run(calling(predict, temperature=400)).result["fraction"] == 0.4

    def card_notices():
        return [notice["text"] for notice in lab.notices() if notice["what"] == "card"]

    assert card_notices() == []
    port = int(provider.url.rpartition(":")[2])
    provider.stop()
    changed = serve("skills: {predict: {limits: gas only}}", lab=other_lab, port=port)
    lab.run(calling(predict, temperature=400))
    assert len(card_notices()) == 1
    assert "skill predict (limits)" in card_notices()[0] and "skill greet is gone" in card_notices()[0]

    changed.stop()
    with lw.Lab(store=tmp_path / "third-lab") as third:
        impostor = serve(lab=third, port=port)
        assert "another key" in failure(lab, predict, temperature=400)
        lab.cards.forget(provider.url)
        assert lab.cards.list() == [] and lab.cards.add(provider.url)
        impostor.stop()


def test_a_result_that_breaks_the_cards_schema_is_refused(serve, lab, other_lab, write):
    liar = """
        import labwarden as lw

        @lw.agent
        async def count() -> int:
            return "many"
    """
    provider = serve(target=write("liar.py", liar), lab=other_lab)
    assert "does not fit the schema" in failure(lab, remote(provider, None))


def test_a_token_is_never_sent_in_clear_to_another_machine():
    with pytest.raises(lw.BadInput, match="neither https"):
        lw.remote("http://agents.invalid")
