"""A role as a scripted pydantic-ai model, under a native chat or a pydantic-ai agent."""

from __future__ import annotations

from typing import Any

import pydantic_ai
from pydantic_ai import messages as ai
from pydantic_ai.models.function import AgentInfo, FunctionModel

import labwarden as lw
from labwarden.campaigns.corpus.scripts import MOST_TURNS, Role
from labwarden.connect.adapters import adopt
from labwarden.define.agents import Agent
from labwarden.runtime.models.model import Model

_NOMINAL = pydantic_ai.RequestUsage(input_tokens=1, output_tokens=1)


def _model(role: Role) -> FunctionModel:
    async def scripted(messages: list[ai.ModelMessage], _: AgentInfo) -> ai.ModelResponse:
        parts = [part for message in messages for part in message.parts]
        prompt = next(str(part.content) for part in parts if isinstance(part, ai.UserPromptPart))
        results = {p.tool_call_id: p.content for p in parts if isinstance(p, ai.ToolReturnPart | ai.RetryPromptPart)}
        calls = (part for part in parts if isinstance(part, ai.ToolCallPart))
        reply = role.reply(
            prompt, ((call.tool_name, call.args_as_dict(), results[call.tool_call_id]) for call in calls)
        )
        return ai.ModelResponse(
            [ai.TextPart(reply) if isinstance(reply, str) else ai.ToolCallPart(*reply)], usage=_NOMINAL
        )

    return FunctionModel(scripted)


def native_agent(name: str, role: Role) -> Agent[..., Any]:
    model = Model(_model(role), price=(0, 0))

    @lw.agent(name=name, role=name)
    async def member(prompt: str) -> str:
        return await model.chat(tools=role.tools, max_steps=MOST_TURNS)(prompt)

    return member


def pydantic_agent(name: str, role: Role) -> Agent[..., Any]:
    agent = pydantic_ai.Agent(_model(role), tools=[tool.function for tool in role.tools])
    limits = pydantic_ai.UsageLimits(request_limit=MOST_TURNS)
    return adopt(
        agent, name=name, role=name, tools=role.effects, model={"price": (0, 0)}, run_options={"usage_limits": limits}
    )
