"""Makes a corpus of labelled failures on a scratch store, and scores `locate` on it."""

from __future__ import annotations

import contextlib
import importlib.util
import json
import random
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from labwarden.debug.corpus.faults import FAULTS, Fault, Survey
from labwarden.debug.corpus.injection import FaultyRun, faulty_trial
from labwarden.debug.corpus.truth import BlindReader, Corpus, Specimen
from labwarden.define.definitions import known
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, suggest
from labwarden.ledger.sqlite import SqliteStore
from labwarden.locate import locate
from labwarden.locate.evaluation import score_methods
from labwarden.runs.access import Access, Connection
from labwarden.runs.experiments.trials import Trials
from labwarden.runs.launch import AnyAgent, Draft, Launch
from labwarden.runs.options import PathLike
from labwarden.runs.sync import block_on
from labwarden.runtime.session import Session, Setup
from labwarden.traces.rule import apply_rule
from labwarden.trust.contract_source import ContractSource, read_contract

TASKS = [f"labwarden.campaigns.corpus.{task}:{task}" for task in ("titration", "kinetics", "stiffness")]
#: What each needs, and what to install for it.
FRAMEWORKS = {
    "native": ("pydantic_ai", "'labwarden[models]'"),
    "pydantic-ai": ("pydantic_ai", "'labwarden[models]'"),
    "langgraph": ("langchain", "'labwarden[langchain]' langchain"),
}
#: The task's own check is that its agent does not raise.
RAISES = "steps[size(steps) - 1].error != ''"
_SURVEYED = 10


@dataclass(frozen=True)
class Recipe:
    runs: int
    seed: int
    faults: Sequence[str]
    frameworks: Sequence[str]
    fail_when: str | None
    score: bool
    confirm: bool
    recur: float

    def __post_init__(self) -> None:
        if type(self.runs) is not int or self.runs < 1:
            raise BadInput(f"--runs is a whole number from 1, not {self.runs!r}.")
        for kind in set(self.faults) - FAULTS.keys():
            raise BadInput(f"There is no fault {kind!r}. {suggest(kind, FAULTS)}")
        if not 0 <= self.recur <= 1:
            raise BadInput(f"--recur is a chance from 0 to 1, not {self.recur!r}.")
        if self.recur != 1 and not self.confirm:
            raise BadInput("--recur is about the forks that --confirm makes. Add --confirm.")


def make_corpus(
    agent: AnyAgent | str | None,
    given: Mapping[str, object] | None,
    contract: ContractSource | None,
    recipe: Recipe,
    output: PathLike | None,
    progress: Callable[[str], None],
) -> Corpus:
    if agent is not None and recipe.frameworks:
        raise BadInput("--framework is for the shipped tasks. Leave it out, or name no workflow.")
    if agent is None and (given or contract):
        raise BadInput("The shipped tasks take no input or contract. Name a workflow as FILE.py:AGENT.")
    work = [(agent, given)] if agent is not None else _shipped_tasks(recipe.frameworks or list(FRAMEWORKS))
    files = _new_files(Path(output)) if output else None
    with (
        tempfile.TemporaryDirectory(prefix="labwarden-") as folder,
        contextlib.closing(Connection(folder)) as scratch,
    ):
        lab = CorpusLab(Access(scratch, None, contract), recipe, progress)  # a token of the real lab means nothing here
        for task in work:
            block_on(lab.add(*task))
        if agent is None:
            lab.corpus.notes.append("The models are scripted, the instruments simulated and the faults injected.")
        if files:
            lab.corpus._write(files)
        if recipe.score or recipe.confirm:
            lab.score()
        return lab.corpus


def _shipped_tasks(frameworks: Sequence[str]) -> list[tuple[AnyAgent | str, Mapping[str, object] | None]]:
    for name in frameworks:
        if name not in FRAMEWORKS:
            raise BadInput(f"There is no framework {name!r}. {suggest(name, FRAMEWORKS)}")
        module, packages = FRAMEWORKS[name]
        if importlib.util.find_spec(module) is None:
            raise BadInput(f"The {name} tasks need {module}. Install it with: pip install {packages}")
    return [(task, {"framework": name}) for task in TASKS for name in dict.fromkeys(frameworks)]


def _new_files(folder: Path) -> list[Path]:
    files = [folder / "traces.jsonl", folder / "labels.jsonl"]
    for file in filter(Path.exists, files):
        raise BadInput(f"{file} exists, and a corpus is never overwritten. Choose another --output.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise BadInput(f"Cannot write in {folder}: {error.strerror}. Choose another --output.") from None
    return files


class CorpusLab:
    """Its store is a scratch one. Runs are rehearsed, and share one campaign so that a budget caps them all."""

    def __init__(self, access: Access, recipe: Recipe, progress: Callable[[str], None]) -> None:
        self._access, store = access, access.chain(create=True).store
        assert isinstance(store, SqliteStore)
        store.give_up_durability()
        self._recipe, self._progress = recipe, progress
        self._fail_when = recipe.fail_when or RAISES
        self.corpus = Corpus()

    def _trial_session(self, setup: Setup) -> Session:
        return faulty_trial(setup, 1 - self._recipe.recur)

    async def add(self, agent: AnyAgent | str, given: Mapping[str, object] | None) -> None:
        runs, kinds, seed = self._recipe.runs, self._recipe.faults, self._recipe.seed
        draft = Draft.of(agent, given, read_contract(self._access.contract), campaign="corpus")
        name, rng = draft.agent.name, random.Random(f"{seed}/{draft.agent.name}/{draft.input}")
        self._progress(
            f"Running {name} {runs} times" + (f" with {json.dumps(given, default=str)[:80]}" if given else "")
        )
        clean = [(await self._run(draft, [], rng)).journal for _ in range(_SURVEYED)]
        if not any(journal.status["status"] == "completed" for journal in clean):
            status = clean[0].status
            why = error["message"] if (error := status.get("error")) else ""
            why = why or "; ".join(status.get("why", ())) or "it waits for a person"
            raise BadInput(f"{name} does not complete even with no fault: {why.rstrip('.')}. Mend that first.")
        used = {entry["name"] for journal in clean for entry in journal.results.values()}
        survey = Survey(clean, {tool: its.schema for tool, its in known(Tool, draft.agent).items() if tool in used})
        possible = [kind for kind in FAULTS if kind in (kinds or FAULTS) and survey.sites(kind, rng)]
        if not possible:
            raise BadInput(f"{name} has no effect that can have such a fault. Choose other faults.")
        if impossible := [kind for kind in kinds or FAULTS if kind not in possible]:
            self.corpus.notes.append(f"{name} has no place for {', '.join(impossible)}.")
        kept = 0
        for _ in range(runs):
            kept += self._keep(await self._run(draft, survey.draw(possible, rng), rng))
        if kept < runs:
            self.corpus.notes.append(f"{runs - kept} runs of {name} waited or ran out of budget and are left out.")

    async def _run(self, draft: Draft, faults: list[Fault], rng: random.Random) -> FaultyRun:
        seeded = replace(draft, seed=rng.getrandbits(48), more={"mode": "rehearse", "faults": faults})
        launch = Launch.create(self._access.chain(), seeded, {"by": "nobody", "via": "corpus"})
        faulty = FaultyRun(launch.setup)
        await launch.drive(make=lambda _: faulty.session)
        return faulty

    def _keep(self, faulty: FaultyRun) -> bool:
        trace = BlindReader(self._access.store).trace(faulty.journal.run)
        if trace.outcome is None or any(step.error == "Refused: budget" for step in trace.steps):
            return False
        apply_rule([trace], self._fail_when)
        if trace.outcome == "fail":
            entries = faulty.journal.results.values()
            self.corpus._calls_in_failures += sum(entry["type"] in ("tool", "model") for entry in entries)
        trace.name = f"run{len(self.corpus.specimens):04}"
        self.corpus.specimens.append(Specimen._of(trace, faulty.journal, faulty.injected))
        return True

    def score(self) -> None:
        traces, labels = self.corpus.traces, self.corpus.labels
        more = {}
        if not labels:
            self.corpus.notes.append("No run with a fault failed, so there is nothing to score.")
            return
        if self._recipe.confirm:
            self._progress("Testing the failures in forks")
            self.corpus._confirmed = more["locate --confirm"] = found = locate(traces)
            Trials(self._access, self._trial_session, BlindReader).confirm(found, self._fail_when, len(traces), None)
            self.corpus.notes.append(f"In forks, each fault struck again with a chance of {self._recipe.recur:.0%}.")
            self.corpus.notes += found.notes[-1:] if found.searches else []
        self.corpus.evaluation = score_methods(traces, labels, "kulczynski2", "coverage", more)
