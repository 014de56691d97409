"""Agents that talk to a scripted model, and to one another."""

import asyncio

from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel

import labwarden as lw

asked = []
LONG = "Anneal the sample slowly, and then let it cool. " * 400


def scripted(messages, info):
    last = messages[-1].parts[-1]
    asked.append(
        [part.content for message in messages for part in message.parts if isinstance(part, ai.UserPromptPart)]
    )
    if last.content == "Simulate.":
        return ai.ModelResponse([ai.ToolCallPart("simulate", {"x": 2})])
    return ai.ModelResponse([ai.ThinkingPart("PRIVATE"), ai.TextPart(f"You said {last.content}")])


llm = lw.model(FunctionModel(scripted))


@lw.tool(effect="sandboxed")
def simulate(x: int) -> int:
    return 2 * x


@lw.agent
async def consult(turns: int = 0):
    chat = llm.chat("Be brief.", tools=[simulate])
    return [await chat(prompt) for prompt in ("Hello.", "Simulate.", "Goodbye.", *map(str, range(turns)))][:3]


@lw.agent
async def critic(rounds: int):
    for _ in range(rounds):
        await lw.send("checker", (idea := await lw.receive()).body)
        await lw.send(idea.sender, f"checked: {(await lw.receive()).body}")


@lw.agent
async def checker(rounds: int):
    for _ in range(rounds):
        await lw.send("critic", f"{(await lw.receive()).body} holds")


@lw.agent
async def proposer(rounds: int = 2, idea: str = "idea"):
    others = asyncio.gather(critic(rounds), checker(rounds))
    for number in range(rounds):
        await lw.send("critic", f"{idea} {number}")
        last = (await lw.receive()).body
    await others
    return last
