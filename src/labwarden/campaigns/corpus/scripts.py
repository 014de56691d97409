"""Scripted stand-ins for language models. A script is a generator that yields tool calls and gets their results."""

from __future__ import annotations

import json
import random
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from labwarden.define.tools import Tool

MOST_TURNS = 30

Data = dict[str, Any]
Turn = tuple[str, Data]
Script = Generator[Turn, Data, Data]


@dataclass(frozen=True, eq=False)
class Role:
    script: Callable[[Data, random.Random], Script]
    tools: Sequence[Tool[Any]]

    @property
    def effects(self) -> dict[str, Any]:
        return {tool.name: tool.declared_effect for tool in self.tools}

    def reply(self, prompt: str, history: Iterable[tuple[str, Data, object]]) -> Turn | str:
        """The next call, or the final answer. Calls in the history that the script did not ask for are passed over."""
        asked = json.loads(prompt)
        script = self.script(asked["brief"], random.Random(asked["temperament"]))
        try:
            turn = next(script)
            for name, args, result in history:
                if (name, args) == turn:
                    turn = script.send(_as_data(result))
        except StopIteration as end:
            return json.dumps(end.value)
        return turn


def _as_data(result: object) -> Data:
    """An error reads as a result with nothing in it. Like a model, a script then guesses and goes on."""
    try:
        result = json.loads(result) if isinstance(result, str) else result
    except ValueError:
        return {}
    return result if isinstance(result, dict) else {}
