"""A conversation that doubles in length should about double in time and storage.

The model is scripted and instant, so what is measured is hashing, recording and replay.
"""

import tempfile
import time

from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models import Model

import labwarden as lw

STEPS, ROUNDS, TARGET = 1000, 3, 2.3


class Instant(Model):
    model_name = "instant"
    system = "test"

    async def request(self, messages, model_settings, model_request_parameters):
        return ModelResponse([TextPart(f"{len(messages)} " + "a" * 500)])


llm = lw.model(Instant())


@lw.agent
async def talk(steps: int):
    chat = llm.chat("Be brief.")
    for step in range(steps):
        await chat(f"{step} " + "q" * 500)
    await lw.ask("Done?")


def measure(steps):
    with tempfile.TemporaryDirectory() as folder, lw.Lab(store=folder) as lab:
        started = time.perf_counter()
        run = lab.run(talk, {"steps": steps})
        ran = time.perf_counter()
        lab.answer(lab.inbox()[0].id, "yes")
        assert lab.resume(run).status == "completed"
        resumed = time.perf_counter()
        stored = sum(lab._store.query(f"SELECT SUM(LENGTH(body)) FROM {table}")[0][0] for table in ("records", "blobs"))
        return ran - started, resumed - ran, stored


def main():
    measure(20)
    rounds = [(measure(STEPS // 2), measure(STEPS)) for _ in range(ROUNDS)]
    for column, (name, unit, scale) in enumerate([("time", "s", 1), ("resume", "s", 1), ("storage", "MB", 1e6)]):
        half, whole = (min(both[side][column] for both in rounds) / scale for side in (0, 1))
        print(
            f"conversation {name}: {half:.2f} {unit} at {STEPS // 2} steps, {whole:.2f} {unit} at {STEPS}: "
            f"{whole / half:.2f}x (target: about 2x, at most {TARGET}x)"
        )


if __name__ == "__main__":
    main()
