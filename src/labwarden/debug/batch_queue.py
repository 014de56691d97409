"""A stand-in for a tool that submits to a batch scheduler."""

from __future__ import annotations

import random
from collections.abc import Callable

from labwarden.errors import BadInput, NotDone
from labwarden.values import units


class JobFailed(Exception):
    """A simulated job was lost."""


class BatchQueue:
    """Give it as `rehearse=`. In a rehearsal, a job waits for one of `slots`, then in the queue, and then runs.

    `wait` is the mean of an exponential wait. `result` is a stand-in for the job itself; without one, a
    rehearsal samples recorded results or makes a value. No time really passes.
    """

    def __init__(
        self,
        result: Callable[..., object] | None = None,
        *,
        wait: float | str = "30 min",
        runtime: float | str = "1 h",
        slots: int = 100,
        failure_rate: float = 0.02,
    ) -> None:
        try:
            self.wait, self.runtime = (units.seconds(span) if span else 0.0 for span in (wait, runtime))
        except ValueError as error:
            raise BadInput(f"A batch queue's wait and runtime are durations: {error}.") from None
        if not (isinstance(slots, int) and slots >= 1 and 0 <= failure_rate <= 1):
            raise BadInput("A batch queue has one slot or more, and a failure rate from 0 to 1.")
        self.result, self.slots, self.failure_rate = result, slots, failure_rate

    def __call__(self, **arguments: object) -> object:
        """A fork or a dry run takes the job's result alone."""
        if self.result is None:
            raise NotDone("This batch queue has no `result` function, so it stands in only in `labwarden rehearse`.")
        return self.result(**arguments)

    def _draw(self, chance: random.Random) -> tuple[float, bool]:
        """How long one job takes once it has a slot, and whether it is lost."""
        waited = chance.expovariate(1 / self.wait) if self.wait else 0.0
        is_lost = chance.random() < self.failure_rate
        return waited + self.runtime * (chance.random() if is_lost else 1), is_lost
