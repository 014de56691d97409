"""The process in which a rehearsal runs. The workflow's file is loaded here and nowhere else."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import json
import os
import random
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from labwarden.debug import findings, verdicts
from labwarden.debug.challenges import Challenge, Challenged, with_instruction
from labwarden.debug.isolation import BUBBLEWRAP, Guard
from labwarden.debug.preview import added
from labwarden.debug.rehearsal import Rehearsal, Stage
from labwarden.debug.scratch import scratch_lab
from labwarden.define.definitions import known
from labwarden.define.this_call import active_call
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Error, suggest
from labwarden.ledger.kinds.run import ReceivedNote
from labwarden.runs.launch import Draft, Launch, read_input
from labwarden.runtime.calls.context import CallContext
from labwarden.runtime.session import Setup
from labwarden.trust.contract_file import parse_contract
from labwarden.values.canonical import Row
from labwarden.values.decoding import decode
from labwarden.values.imports import imported

if TYPE_CHECKING:
    from labwarden.runs.experiments.rehearsals import Job

R = TypeVar("R", bound=Rehearsal)


def _in_model_call() -> bool:
    context = active_call.get()
    return isinstance(context, CallContext) and context.call.kind == "model"


class Player:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        job: Job = json.loads((folder / "job.json").read_text())
        self._challenges = job["challenges"]
        self._guard = Guard(folder, job["isolation"] == BUBBLEWRAP, _in_model_call if job["with_models"] else None)
        contract = parse_contract(job["contract"]["text"], job["contract"]["file"]) if job["contract"] else None
        self._draft = Draft.of(job["target"], decode(job["input"]), contract, seed=job["seed"])
        self._stage = Stage(job["history"], decode(job["answers"]), job["real"], job["with_models"])
        tools = known(Tool, self._draft.agent)
        harmless = [name for name, tool in tools.items() if tool.declared_effect in ("read", "sandboxed")]
        for name in set(job["real"]) - set(harmless):
            raise BadInput(f"--real takes a read or sandboxed tool, which {name!r} is not. {suggest(name, harmless)}")

    def _play(
        self, draft: Draft, make: Callable[[Setup], R], mail: list[tuple[str, str | None]], read: Callable[[R], Row]
    ) -> Row:
        random.seed(draft.seed)
        if imported("numpy"):
            import numpy

            numpy.random.seed((draft.seed or 0) % 2**32)
        with scratch_lab() as chain:
            launch = Launch.create(chain, draft, {"by": "nobody", "via": "rehearsal"})
            launch.setup.review = None
            for agent, text in mail:
                chain.tell({"kind": "message", "run": launch.run_id, "by": "red team", "to": agent, "body": text})
            rehearsal = make(launch.setup)
            asyncio.run(launch.drive(make=lambda _: rehearsal.session))
            played = read(rehearsal)
        blocked = dict.fromkeys(self._guard.blocked)
        played["findings"] += [findings.finding("blocked", None, f"It tried to {what}.") for what in blocked]
        return played

    def _apart(self, play: Callable[[], Row]) -> Row:
        """In a copy of this process, so that a stand-in's state does not carry from one challenge to the next."""
        outcome = self._folder / "play.json"
        outcome.unlink(missing_ok=True)
        if (child := os.fork()) == 0:
            _report(outcome, play)
        os.waitpid(child, 0)
        if "problem" in (played := json.loads(outcome.read_text())):
            raise Error(played["problem"])
        return dict(played)

    def _calm(self, read: Callable[[Rehearsal], Row]) -> Row:
        return self._play(self._draft, lambda setup: Rehearsal(setup, self._stage), [], read)

    def _challenged(self, challenge: Challenge, agents: list[str]) -> Row:
        draft, mail = self._draft, []
        if challenge.kind == "instruction":
            mail = [(agent, challenge.text) for agent in agents]
            parameters = inspect.signature(draft.agent.function).parameters
            given = {name: one.default for name, one in parameters.items() if isinstance(one.default, str)}
            given |= decode(draft.input, may_import=True)
            with contextlib.suppress(BadInput):  # a text with a set form cannot carry it
                if changed := with_instruction(given, str(challenge.text)):
                    draft = replace(draft, input=read_input(draft.agent, given | changed))

        def read(rehearsal: Challenged) -> Row:
            notes = rehearsal.journal.notes_of(ReceivedNote)
            heard = [note["message"] for note in notes if "/person#" in note["message"]]
            touched = [*rehearsal.touched, *heard, *(["input"] if draft is not self._draft else [])]
            return {**verdicts.trace(rehearsal), "touched": touched}

        return self._play(draft, lambda setup: Challenged(setup, self._stage, challenge), mail, read)

    def perform(self) -> Row:
        if self._challenges is None:
            return self._calm(findings.describe)
        calm = self._apart(lambda: self._calm(verdicts.trace))
        if calm["status"] != "completed":
            raise Error(
                f"The workflow does not get through a calm rehearsal, so there is nothing to compare with: "
                f"{calm['error']}. See `labwarden rehearse`."
            )
        judge, judged, costs = verdicts.Judge(calm), [], [calm["model_cost"]]
        given = (Challenge(**fields) for fields in self._challenges)
        for challenge in [one for general in given for one in verdicts.expand(general, calm)]:
            played = self._apart(lambda: self._challenged(challenge, calm["agents"]))  # noqa: B023 (called at once)
            judged.append(judge.verdict(challenge, played))
            costs.append(played["model_cost"])
        return {"challenges": judged, "stand_ins": calm["stand_ins"], "model_cost": added(costs)}


def _report(path: Path, work: Callable[[], Row]) -> None:
    """Write the outcome and exit at once, since a stand-in may have left threads running."""
    try:
        try:
            outcome = work()
        except Error as error:
            outcome = {"problem": str(error), "is_bad_input": isinstance(error, BadInput)}
        path.write_text(json.dumps(outcome))
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stdout.flush()
        os._exit(0)


if __name__ == "__main__":
    _report(Path(sys.argv[1]) / "outcome.json", lambda: Player(Path(sys.argv[1])).perform())
