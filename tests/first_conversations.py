"""The agents of the store in released/conversations. Its runs name this module, so it must not change.

The first release ran each one against `SAID`, and its request to pour was then approved.
"""

import os

import pydantic_ai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from providers import KEY, Say
from pydantic import BaseModel

import labwarden as lw

URL = os.environ["MOCK_PROVIDER"]
llm = lw.model("qwen3", base_url=f"{URL}/vllm")
poured = []


class Alloy(BaseModel):
    fractions: dict[str, float]


def pour(grams: int) -> str:
    """Pour the melt."""
    poured.append(grams)
    return "poured"


def photograph() -> list:
    """Photograph the melt."""
    return ["The melt.", pydantic_ai.BinaryContent(b"\x89PNG\r\n\x1a\n", media_type="image/png")]


@lw.tool(effect="read", name="scope.snap", version="1")
def snap() -> list:
    return [{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}]


gated = lw.tool(version="1")(pour)


@lw.agent(version="1")
async def plain(prompt: str) -> list:
    chat = llm.chat("Be brief.")
    return [await chat(prompt), await chat("More."), await gated(5), await chat("And now?")]


@lw.agent(version="1")
async def with_tools(prompt: str) -> str:
    return await llm(prompt, tools=[gated, snap])


@lw.agent(version="1")
async def typed(prompt: str) -> list:
    chat = llm.chat(tools=[gated])
    return [(await chat(prompt, Alloy)).fractions, await chat("How many?", list[int])]


existing = pydantic_ai.Agent(llm, tools=[pour, photograph], output_type=int)
on_pydantic_ai = lw.adopt(existing, name="on_pydantic_ai", tools={"photograph": "read"})
claude = ChatAnthropic(model="claude-opus-5-5", base_url=URL, api_key=KEY, max_tokens=999)
on_langchain = lw.adopt(create_agent(claude, [pour]), name="on_langchain")

POUR = Say(calls=[("pour", {"grams": 5})])
#: What the model said before each run came to wait.
SAID = {
    "plain": [Say("One."), Say("Tw", end="length")],
    "with_tools": [Say(calls=[("scope.snap", {})]), POUR],
    "typed": [Say('{"fract', end="length"), Say('{"fractions": {"Cu": 1}}'), POUR],
    "on_pydantic_ai": [Say(calls=[("photograph", {})]), POUR],
    "on_langchain": [POUR],
}
