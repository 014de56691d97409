import json
import random

import pytest
from debug.talkers import LONG, asked, consult, proposer, simulate

import labwarden as lw


def said(turn):
    return {part.role: part.text for part in turn.parts}


def test_messages_are_in_order_with_senders_recipients_and_links_to_replies(lab):
    turns = lab.transcript(lab.run(proposer)).turns
    messages = [turn for turn in turns if turn.kind == "message"]
    assert [(turn.sender, turn.to, said(turn)["message"]) for turn in messages[:5]] == [
        ("proposer", "critic", "idea 0"),
        ("critic", "checker", "idea 0"),
        ("checker", "critic", "idea 0 holds"),
        ("critic", "proposer", "checked: idea 0 holds"),
        ("proposer", "critic", "idea 1"),
    ]
    idea, passed_on, holds, checked, following = (turn.number for turn in messages[:5])
    assert messages[0].links == {"led to": [passed_on], "reply": [checked]}
    assert messages[1].links == {"after": [idea], "reply": [holds]}
    assert messages[3].links == {"reply to": [idea], "reply": [following]}
    assert (turns[-1].sender, turns[-1].outcome, turns[-1].links) == ("proposer", "ok", {"reply to": [1]})


def test_messages_that_were_read_together_are_answered_oldest_first(lab):
    @lw.agent
    async def answerer():
        for message in [await lw.receive() for _ in range(3)]:
            await lw.send(message.sender, message.body)

    @lw.agent
    async def asker():
        for number in range(3):
            await lw.send(answerer, number)
        await answerer()

    turns = lab.transcript(lab.run(asker)).turns
    answers = [turn for turn in turns if (turn.kind, turn.sender) == ("message", "answerer")]
    assert [said(turns[turn.links["reply to"][0] - 1])["message"] for turn in answers] == ["0", "1", "2"]


def test_a_chat_shows_each_prompt_reply_and_tool_call_once_and_no_reasoning(lab):
    found = lab.transcript(lab.run(consult))
    assert [said(turn) for turn in found.turns[1:-1]] == [
        {"instructions": "Be brief.", "prompt": "Hello.", "reply": "You said Hello."},
        {"prompt": "Simulate.", "reply": '→ simulate {"x": 2}'},
        {"arguments": "x=2", "result": "4"},
        {"reply": "You said 4"},
        {"prompt": "Goodbye.", "reply": "You said Goodbye."},
    ]
    assert "PRIVATE" not in json.dumps(found.to_json())


def test_a_stretch_of_a_long_chat_reads_only_its_own_messages(lab, monkeypatch):
    run, reads = lab.run(consult, {"turns": 100}), []
    blob = lab._store.blob
    monkeypatch.setattr(lab._store, "blob", lambda digest: reads.append(digest) or blob(digest))
    found = lab.transcript(run, skip=-6, limit=5)
    assert ([said(turn)["prompt"] for turn in found.turns], found.total) == (["95", "96", "97", "98", "99"], 107)
    assert len(reads) <= 10


def test_an_edited_prompt_is_sent_from_its_turn_on_and_earlier_replies_are_reused(lab):
    run = lab.run(consult)
    edit = {"consult/model#1": "Do nothing."}
    assert [call.path for call in lab.preview(run, prompt=edit).certain] == ["consult/model#1"]
    asked.clear()
    fork = lab.fork(run, prompt=edit)
    assert asked == [["Hello.", "Do nothing."], ["Hello.", "Do nothing.", "Goodbye."]]
    assert said(lab.transcript(fork).turns[2]) == {"prompt": "Do nothing.", "reply": "You said Do nothing."}
    assert [turn.marks for turn in lab.transcript(fork).turns[1:-1]] == [["reused"], ["edited"], []]
    assert (lab.fork(fork).result, lab.replay(fork).ok, len(asked)) == (fork.result, True, 2)
    again = lab.fork(fork, prompt={"consult/model#1": "Rest."})
    assert (again.result[1], asked[2:]) == ("You said Rest.", [["Hello.", "Rest."], ["Hello.", "Rest.", "Goodbye."]])


@pytest.mark.parametrize(
    ("path", "text", "advice"),
    [
        ("consult/model#9", "x", "Did you mean"),
        ("consult/model#2", "x", "no text prompt"),
        ("consult/model#0", " ", "empty"),
    ],
)
def test_a_prompt_that_cannot_be_edited_says_why(lab, path, text, advice):
    with pytest.raises(lw.BadInput, match=advice):
        lab.fork(lab.run(consult), prompt={path: text})


def test_the_shell_shows_a_transcript_and_says_where_it_cuts_off(lab, cli):
    run = lab.run(proposer, {"rounds": 51, "idea": LONG[:2500]})
    shown = cli("log", run.id, "--transcript").out
    assert shown.startswith("The last 200 of 210 turns. --all shows the rest.")
    assert "#200 proposer to critic (reply to #199; led to #201; reply #203)  [proposer/send#49]" in shown
    assert "(the first 2,000 of 2,503 characters; --all shows the rest)" in shown
    whole = cli("log", run.id, "--transcript", "--all").out
    assert whole.startswith("#1 person:") and "--all" not in whole


def test_the_shell_edits_a_prompt_by_its_path(lab, cli):
    forked = cli("fork", lab.run(consult).id, "--prompt", "consult/model#1=x=1", "--json").json
    assert forked["result"][1] == "You said x=1"


def test_an_imported_trace_is_named_by_its_question_and_reads_as_a_transcript(lab, write, cli):
    call = {"id": "1", "function": {"name": "look_up", "arguments": '{"metal": "Cu"}'}}
    messages = [
        {"role": "user", "content": "At what temperature\ndoes copper melt?"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "1358"},
        {"role": "assistant", "content": "At 1358 K."},
    ]
    (known,) = lab.import_traces(write("100.json", json.dumps({"messages": messages})))["ids"]
    assert [(row["name"], row["title"]) for row in lab.imports()] == [("100", "At what temperature does copper melt?")]
    assert "does copper" in cli("imports").out
    assert [(turn.sender, turn.to, said(turn)) for turn in lab.transcript(known).turns[1:]] == [
        ("assistant", "look_up", {"arguments": 'metal="Cu"', "result": "1358"}),
        ("assistant", None, {"message": "At 1358 K."}),
    ]
    assert "#2 assistant calls look_up  [step 1]" in cli("log", known, "--transcript").out


def test_a_diff_shows_the_words_that_changed_at_the_end_of_a_long_message(lab, cli):
    run = lab.run(proposer, {"rounds": 1, "idea": LONG + "Use 450 K on sample"})
    fork = lab.fork(run, results={"proposer/send#0": LONG + "Use 475 K on sample 0"})
    lines = cli("diff", run.id, fork.id).out.splitlines()
    assert lines[0].endswith("and then let it cool. Use [-450-]{+475+} K on sample 0")
    assert all("[-450-]{+475+}" in line for line in lines if line.startswith(("Result", "proposer/")))
    assert max(map(len, lines)) < 200


def test_a_diff_of_a_chat_shows_an_edited_prompt_at_its_own_step_only(lab, cli):
    run = lab.run(consult, {"turns": 1})
    shown = cli("diff", run.id, lab.fork(run, prompt={"consult/model#3": "Farewell."}).id).out
    assert 'consult/model#3 (arguments) prompt: "Goodbye." -> "Farewell."; reply:' in shown
    assert "consult/model#4 (arguments) only the conversation before it" in shown


def test_changed_words_are_exactly_those_that_were_changed():
    from labwarden.account.words import changed_words

    rng = random.Random(0)
    for size in (5, 50, 3000, 30_000):
        words = [f"w{rng.randrange(500)}" + rng.choice(["", "", "", "", "."]) for _ in range(size)]
        places = sorted(rng.sample(range(0, size, 2), 3))
        edited = [
            f"new{place}" + "." * word.endswith(".") if place in places else word for place, word in enumerate(words)
        ]
        pieces = changed_words(" ".join(words), " ".join(edited))
        assert [text for kind, text in pieces if kind == "added"] == [f"new{place}" for place in places]
        assert sum(len(text) for _, text in pieces) < 400
    assert changed_words("a x " * 20, "b x " * 20)[-1] == ("remark", " (and 8 more changes)")


def test_steps_that_a_fork_has_not_come_to_are_not_removed(lab):
    @lw.agent
    async def work(ask: bool = False, stop: bool = False):
        await simulate(1)
        if ask:
            await lw.ask("Go on?")
        return None if stop else await simulate(2)

    run = lab.run(work)
    starting = lab.diff(run, lab.fork(run, detach=True)).to_json()
    assert (starting["counts"], starting["first_divergence"]) == ({"not reached yet": 2}, None)
    assert (starting["result_changes"], starting["same"]) == ([], False)
    waiting = lab.diff(run, lab.fork(run, input={"ask": True}))
    assert [step.change for step in waiting.steps] == ["same", "added", "not reached yet"]
    assert [step.change for step in lab.diff(run, lab.fork(run, input={"stop": True})).steps] == ["same", "removed"]


def test_questions_failures_and_a_persons_message_are_turns_too(lab):
    @lw.tool(effect="sandboxed")
    def broken():
        raise RuntimeError("node down")

    @lw.agent
    async def work():
        lw.reason("Ask first.")
        await lw.ask("Which metal?")
        await lw.send("work", (await lw.receive()).body)
        await broken()

    run = lab.run(work)
    assert lab.transcript(run).turns[-1].outcome == "waiting"
    lab.send(run, "Hurry.", to="work")
    lab.answer(lab.inbox()[0].id, "Cu")
    turns = lab.transcript(lab.resume(run)).turns[1:]
    assert [(turn.sender.partition(":")[0], turn.outcome, said(turn)) for turn in turns] == [
        ("work", "note", {"reason": "Ask first."}),
        ("person", "ok", {"message": "Hurry."}),
        ("work", "ok", {"question": "Which metal?", "answer": "Cu"}),
        ("work", "ok", {"message": "Hurry."}),
        ("work", "failed", {}),
        ("work", "failed", {}),
    ]
    assert "node down" in turns[-2].error
