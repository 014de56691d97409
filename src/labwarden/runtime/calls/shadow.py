"""Shadow runs: the tool's stand-in beside the real call, with the difference recorded."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator

from labwarden.execute.outcome import Outcome
from labwarden.runtime.calls.context import run_hook
from labwarden.runtime.replay.call import ToolCall
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode_loosely

_MOST_DIFFERENCES = 50


def differences(real: Json, predicted: Json, at: str = "result") -> Iterator[dict[str, Json]]:
    if isinstance(real, dict) and isinstance(predicted, dict):
        for key in {**real, **predicted}:
            yield from differences(real.get(key), predicted.get(key), f"{at}.{key}")
    elif isinstance(real, list) and isinstance(predicted, list) and len(real) == len(predicted):
        for index, pair in enumerate(zip(real, predicted, strict=True)):
            yield from differences(*pair, f"{at}.{index}")
    elif real != predicted:
        yield {"field": at, "real": real, "shadow": predicted}


def begin(call: ToolCall, spawn: Callable[[Coroutine[object, None, None]], None]) -> Callable[[Outcome], None]:
    """Start the stand-in. Give the real outcome to what this returns; the real result never waits for it."""
    real: asyncio.Future[Json] = asyncio.get_running_loop().create_future()

    def seen(outcome: Outcome) -> Json:
        return plain(encode_loosely(outcome.value)) if outcome.returned else {"error": outcome.kind}

    async def compare() -> None:
        assert call.tool.rehearse is not None
        try:
            async with asyncio.timeout(call.tool.timeout):
                predicted = seen(await run_hook(call, call.tool.rehearse, call.values(), permitted=False))
        except TimeoutError:
            predicted = {"error": "Timeout"}
        found = list(differences(await real, predicted))
        call.note(
            {"kind": "note", "type": "shadow", "count": len(found), "result": encode_loosely(found[:_MOST_DIFFERENCES])}
        )

    spawn(compare())
    return lambda outcome: real.set_result(seen(outcome))
