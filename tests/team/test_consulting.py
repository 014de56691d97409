import json
from typing import Literal

import pytest
from local_model import local_model  # noqa: F401

import labwarden as lw
from labwarden import team

# ruff: noqa: F811


def consulting(lab, model, output, **options):
    @lw.agent(role="operator")
    async def lead():
        return await team.consult(model, "Fire the sample. Is it a metal or a gas? It is iron.", output, **options)

    return lab.run(lead)


def test_a_model_asks_is_refused_is_told_of_an_edit_and_answers(team_lab, bench, scripted):
    model = scripted(
        {"question": "How hot?"},
        ("fire", {"temperature": "700 K"}),
        ("fire", {"temperature": "490 K"}),
        {"answer": 1},
    )
    run = consulting(team_lab, model, int, tools=[bench.fire])
    team_lab.answer(run.waiting[0], "as hot as it goes")
    team_lab.approve(team_lab.resume(run).waiting, edit={"temperature": "475 K"}, reason="it cracks")
    assert (team_lab.resume(run).result, bench.done) == (1, [("fired", 475)])
    _, answered, refused, edited = model.heard
    assert "as hot as it goes" in answered
    assert "above the limit of 500 K" in refused
    assert "it cracks" in edited


@pytest.mark.parametrize(
    ("replies", "error"),
    [([{}] * 3, "no usable answer in 3 turns"), ([{"unknown": "no data"}], "outside what it knows")],
)
def test_a_model_that_does_not_answer_fails_with_the_reason(lab, scripted, replies, error):
    assert error in consulting(lab, scripted(*replies), int, max_turns=3).error


def test_a_real_local_model_is_consulted_over_http_and_replayed(lab, local_model):
    """This shows the plumbing. So small a model may as well ask or not know as answer."""
    model = lw.model(local_model.pydantic_ai(), settings={"temperature": 0, "max_tokens": 200})
    run = consulting(lab, model, Literal["metal", "gas"])
    last = [call for call in run.calls(effects=True) if call["kind"] == "model"][-1]
    reply = json.loads(last["result"])
    if reply.get("answer"):
        assert run.result == reply["answer"]
    elif reply.get("question"):
        assert run.requests[0].fields["question"] == reply["question"]
    else:
        assert reply["unknown"] in run.error
    assert last["cost"]
    assert lab.replay(run).ok
