"""A planner, an operator and an analyst, who can run on any of three frameworks."""

from __future__ import annotations

import json
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal

import labwarden as lw
from labwarden.campaigns.corpus.scripts import Data, Role
from labwarden.define.agents import Agent

Framework = Literal["native", "pydantic-ai", "langgraph"]


@cache
def _member(name: str, role: Role, framework: Framework) -> Agent[..., Any]:
    if framework == "langgraph":
        from labwarden.campaigns.corpus.on_langgraph import graph_agent

        return graph_agent(name, role)
    from labwarden.campaigns.corpus.on_pydantic_ai import native_agent, pydantic_agent

    return (native_agent if framework == "native" else pydantic_agent)(name, role)


async def work_on(team: Mapping[str, Role], framework: Framework) -> Data:
    """Each member in turn is told what the others have found."""
    found: Data = {}
    for name, role in team.items():
        prompt = json.dumps({"brief": found, "temperament": lw.random().getrandbits(32)})
        found |= json.loads(await _member(name, role, framework)(prompt))
    return found
