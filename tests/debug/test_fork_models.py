"""The model is a scripted server on loopback."""

import pytest
from openai_server import server  # noqa: F401
from pydantic import BaseModel

import labwarden as lw


class Choice(BaseModel):
    alloy: str


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
async def score(alloy: str) -> int:
    return len(alloy)


@pytest.fixture
def llm(server):  # noqa: F811
    return lw.model("small", base_url=server.url)


@pytest.fixture
def script(server):  # noqa: F811
    return server


@pytest.fixture
def run(lab, llm, script):
    @lw.agent
    async def chooser():
        choice = await llm("Pick an alloy.", Choice, instructions="Be careful.")
        lw.reason(f"The model favours {choice.alloy}.")
        return await score(choice.alloy)

    script.script.append('{"alloy": "NiAl"}')
    return lab.run(chooser)


def test_a_reply_is_reused_or_edited_without_asking_the_model(lab, run, script):
    assert lab.fork(run).result == 4
    assert lab.fork(run, results={"chooser/model#0": {"alloy": "Cu3Au"}}).result == 5
    assert lab.replay(run).ok
    assert len(script.requests) == 1


def test_an_edited_reply_must_fit_what_the_model_was_asked_for(lab, run):
    with pytest.raises(lw.BadInput, match="'alloy' is a required property"):
        lab.fork(run, results={"chooser/model#0": {"metal": "Cu"}})
    with pytest.raises(lw.BadInput, match="offered no tool 'score'"):
        lab.fork(run, results={"chooser/model#0": {"tool_calls": [{"name": "score"}]}})


def test_another_prompt_model_or_setting_asks_again_and_reuses_the_same_calls(lab, run, script):
    edits = {"prompt": {"chooser": "Be bold."}, "model": "large", "set": {"model.settings.temperature": 0.1}}
    assert [call.kind for call in lab.preview(run, **edits).certain] == ["model"]
    script.script.append('{"alloy": "NiAl"}')
    fork = lab.fork(run, **edits)
    asked = script.requests[-1]
    assert (asked["model"], asked["temperature"], fork.executed, fork.reused) == ("large", 0.1, 0, 1)
    assert "Be bold." in str(asked["messages"])
    assert "Be careful." not in str(asked["messages"])
    assert (lab.fork(fork).result, len(script.requests)) == (4, 2)
    with pytest.raises(lw.BadInput, match="Did you mean 'chooser'"):
        lab.fork(run, prompt={"choser": "Be bold."})


def test_repeats_sample_the_model_afresh_and_count_plans_not_wording(lab, run, script):
    script.script += ['{"alloy":"NiAl"}', '{"alloy": "Cu3Au"}', '{ "alloy": "NiAl" }', '{"alloy": "NiAl"}']
    seen = []
    repeats = lab.repeat(run, 4, observer=seen.append)
    assert len({record["chain"] for record in seen}) == 4
    assert (repeats.same, repeats.runs) == (3, 4)
    assert repeats.interval == pytest.approx((0.3006, 0.9544), abs=1e-4)
    assert (repeats.plans[1].added, repeats.plans[1].dropped) == (['score(alloy="Cu3Au")'], ['score(alloy="NiAl")'])


def test_what_if_asks_the_model_again_with_the_recorded_reasons_on_request(lab, run, llm, script):
    assert (lab.what_if(run, without=["score"]).model_says, len(script.requests)) == (None, 1)
    script.script.append("I would use a table.")
    answer = lab.what_if(run, without=["score"], ask=llm)
    prompt = script.requests[-1]["messages"][-1]["content"]
    assert "score is unavailable" in prompt
    assert "The model favours NiAl." in prompt
    assert (answer.model_says, lab.get(answer.model_run).campaign) == ("I would use a table.", run.campaign)


def test_a_preview_and_a_fork_count_the_model_calls_that_they_reuse(lab, run):
    edit = {"set": {"score.alloy": "Cu"}}
    preview, fork = lab.preview(run, **edit).to_json(), lab.fork(run, **edit).to_json()
    assert [(one["reused"], one["reused_model_calls"]) for one in (preview, fork)] == [(0, 1), (0, 1)]
