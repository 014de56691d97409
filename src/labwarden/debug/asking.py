"""One question to a model, as a run of its own, so that it is budgeted and on record.

Those runs name this module and its agents, so the names must not change.
"""

from __future__ import annotations

from typing import Any

from labwarden.define.agents import Agent, OwnAgent
from labwarden.runtime.models.model import Model

#: Models that were given as objects, by version. A name needs no entry.
given_models: dict[str, Model] = {}


async def _reconsider(model: str, prompt: str) -> str:
    return await (given_models.get(model) or Model(model))(prompt, str, settings={"max_tokens": 600})


async def _write_challenges(model: str, prompt: str) -> list[str]:
    return await (given_models.get(model) or Model(model))(prompt, list[str], settings={"max_tokens": 600})


reconsider = OwnAgent(_reconsider, name="reconsider", version="1")
red_team = OwnAgent(_write_challenges, role="critic", name="red_team", version="1")


def name_of(model: Any) -> str:
    """Raises `BadInput` for something that is no model."""
    wrapped = model if isinstance(model, Model) else Model(model)
    given_models[wrapped._tool.version] = wrapped
    return wrapped._tool.version


def own_model(agent: Agent[..., object]) -> Model | None:
    """The model that the agent's file defines, if there is one."""
    names = getattr(agent.function, "__globals__", {})
    return next((value for value in names.values() if isinstance(value, Model)), None)
