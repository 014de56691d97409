"""Hand work to teams of AI agents and stay in charge.

Names load on first use, so that a command such as `labwarden inbox` starts quickly.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labwarden.connect.remote import remote
    from labwarden.errors import BadInput, Error, NotDone, Refused, StoreError, ToolFailed
    from labwarden.lab.lab import Lab
    from labwarden.lab.run import Run
    from labwarden.runtime.agents import Agent, agent
    from labwarden.runtime.context import call
    from labwarden.runtime.doubt import Done, StillRunning
    from labwarden.runtime.effects import (
        ask,
        checkpoint,
        choose,
        cite,
        edits,
        label,
        narrow,
        now,
        propose,
        random,
        reason,
    )  # fmt: skip
    from labwarden.runtime.knobs import knob, turn_knob
    from labwarden.runtime.messages import Message, join, publish, receive, send
    from labwarden.runtime.models import model
    from labwarden.runtime.tool_call import Option
    from labwarden.runtime.tools import Retry, Tool, tool
    from labwarden.trust.credentials import check_credential, check_webhook
    from labwarden.trust.requests import Request
    from labwarden.values.files import File, Source
    from labwarden.values.units import Unit

__version__ = "0.1.0"

_HOMES = {
    "errors": "BadInput Error NotDone Refused StoreError ToolFailed",
    "connect.remote": "remote",
    "lab.lab": "Lab",
    "lab.run": "Run",
    "runtime.agents": "Agent agent",
    "runtime.context": "call",
    "runtime.doubt": "Done StillRunning",
    "runtime.effects": "ask checkpoint choose cite edits label narrow now propose random reason",
    "runtime.knobs": "knob turn_knob",
    "runtime.messages": "Message join publish receive send",
    "runtime.models": "model",
    "runtime.tool_call": "Option",
    "runtime.tools": "Retry Tool tool",
    "trust.credentials": "check_credential check_webhook",
    "trust.requests": "Request",
    "values.files": "File Source",
    "values.units": "Unit",
}
_MODULES = {name: module for module, names in _HOMES.items() for name in names.split()}

__all__ = [
    "Agent", "BadInput", "Done", "Error", "File", "Lab", "Message", "NotDone", "Option", "Refused", "Request",
    "Retry", "Run", "Source", "StillRunning", "StoreError", "Tool", "ToolFailed", "Unit", "agent", "ask", "call",
    "check_credential", "check_webhook", "checkpoint", "choose", "cite", "edits", "join", "knob", "label", "model", "narrow",
    "now", "propose", "publish", "random", "reason", "receive", "remote", "send", "tool", "turn_knob",
]  # fmt: skip


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'labwarden' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"labwarden.{_MODULES[name]}"), name)
        return value
