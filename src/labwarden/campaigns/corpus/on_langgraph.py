"""A role as a scripted LangChain model, in a LangGraph agent."""

from __future__ import annotations

from typing import Any

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool

from labwarden.campaigns.corpus.scripts import MOST_TURNS, Role
from labwarden.connect.adapters import adopt
from labwarden.define.agents import Agent


class _Scripted(BaseChatModel):
    role: Any

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: object, **__: object) -> _Scripted:
        return self

    def _generate(self, messages: list[BaseMessage], *_: object, **__: object) -> ChatResult:
        results = {message.tool_call_id: message.content for message in messages if isinstance(message, ToolMessage)}
        calls = (call for message in messages if isinstance(message, AIMessage) for call in message.tool_calls)
        history = ((call["name"], call["args"], results[call["id"] or ""]) for call in calls)
        reply = self.role.reply(messages[0].text, history)
        if isinstance(reply, str):
            return ChatResult(generations=[ChatGeneration(message=AIMessage(reply))])
        asked = AIMessage("", tool_calls=[{"name": reply[0], "args": reply[1], "id": "scripted"}])
        return ChatResult(generations=[ChatGeneration(message=asked)])

    async def _agenerate(self, messages: list[BaseMessage], *_: object, **__: object) -> ChatResult:
        return self._generate(messages)


def graph_agent(name: str, role: Role) -> Agent[..., Any]:
    tools = [StructuredTool.from_function(coroutine=tool.function, description=tool.name) for tool in role.tools]
    graph = create_agent(_Scripted(role=role), tools)
    limits = {"recursion_limit": 2 * MOST_TURNS}
    return adopt(
        graph, name=name, role=name, tools=role.effects, model={"price": (0, 0)}, run_options={"config": limits}
    )
