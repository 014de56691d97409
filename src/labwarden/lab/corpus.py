"""Makes a corpus of labelled failures on a scratch store, and scores `locate` on it."""

from __future__ import annotations

import importlib.util
import json
import random
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from labwarden.debug.corpus.faults import FAULTS, Survey
from labwarden.debug.corpus.injection import FaultySession, FaultyTrial
from labwarden.debug.corpus.truth import Corpus, Specimen
from labwarden.errors import BadInput, suggest
from labwarden.lab.base import ContractSource, read_contract
from labwarden.lab.blocking import block_on
from labwarden.lab.confirming import Confirming
from labwarden.lab.diagnosing import CorpusOptions
from labwarden.lab.launching import AnyAgent, Draft, Launch
from labwarden.ledger.records import Fields
from labwarden.locate import evaluate, locate
from labwarden.runtime.definitions import known
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.tools import Tool
from labwarden.traces.ledger import LedgerReader
from labwarden.traces.rule import apply_rule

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


def make_corpus(
    agent: AnyAgent | str | None,
    given: Mapping[str, Any] | None,
    contract: ContractSource | None,
    options: CorpusOptions,
) -> Corpus:
    runs, kinds, frameworks = options.get("runs", 100), options.get("faults", ()), options.get("frameworks", ())
    if type(runs) is not int or runs < 1:
        raise BadInput(f"--runs is a whole number from 1, not {runs!r}.")
    for kind in set(kinds) - FAULTS.keys():
        raise BadInput(f"There is no fault {kind!r}. {suggest(kind, FAULTS)}")
    if agent is not None and frameworks:
        raise BadInput("--framework is for the shipped tasks. Leave it out, or name no workflow.")
    if agent is None and (given or contract):
        raise BadInput("The shipped tasks take no input or contract. Name a workflow as FILE.py:AGENT.")
    work = [(agent, given)] if agent is not None else _shipped_tasks(frameworks or list(FRAMEWORKS))
    files = _new_files(Path(output)) if (output := options.get("output")) else None
    with tempfile.TemporaryDirectory(prefix="labwarden-") as folder, CorpusLab(contract, folder, options) as lab:
        for task in work:
            block_on(lab.add(*task, runs, kinds, options.get("seed", 0)))
        if agent is None:
            lab.corpus.notes.append("The models are scripted, the instruments simulated and the faults injected.")
        if files:
            lab.corpus.write(files)
        if options.get("score") or options.get("confirm"):
            lab.score(bool(options.get("confirm")))
        return lab.corpus


def _shipped_tasks(frameworks: Sequence[str]) -> list[tuple[AnyAgent | str, Mapping[str, Any] | None]]:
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


class CorpusLab(Confirming):
    """Its store is a scratch one. Runs are rehearsed, and share one campaign so that a budget caps them all."""

    def __init__(self, contract: ContractSource | None, folder: str, options: CorpusOptions) -> None:
        super().__init__(contract, folder)
        self._token = None  # a token of the real lab means nothing here
        self._chain(create=True).store.execute("PRAGMA synchronous = OFF")
        self._fail_when = options.get("fail_when") or RAISES
        self._progress = options.get("progress", lambda _: None)
        self.corpus = Corpus()

    def _trial_session(self, setup: Setup) -> Session:
        return FaultyTrial(setup)

    async def add(
        self, agent: AnyAgent | str, given: Mapping[str, Any] | None, runs: int, kinds: Sequence[str], seed: int
    ) -> None:
        draft = Draft.of(agent, given, read_contract(self.contract), campaign="corpus")
        name, rng = draft.agent.name, random.Random(f"{seed}/{draft.agent.name}/{draft.input}")
        self._progress(
            f"Running {name} {runs} times" + (f" with {json.dumps(given, default=str)[:80]}" if given else "")
        )
        clean = [(await self._run(draft, [], rng)).journal for _ in range(_SURVEYED)]
        if not any(journal.status["status"] == "completed" for journal in clean):
            status = clean[0].status
            why = status.get("error", {}).get("message") or "; ".join(status.get("why", ())) or "it waits for a person"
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

    async def _run(self, draft: Draft, faults: list[Fields], rng: random.Random) -> FaultySession:
        seeded = replace(draft, seed=rng.getrandbits(48), more={"mode": "rehearse", "faults": faults})
        launch = Launch.create(self._chain(), seeded, {"by": "nobody", "via": "corpus"})
        session = FaultySession(launch.setup)
        await launch.drive(make=lambda _: session)
        return session

    def _keep(self, session: FaultySession) -> bool:
        trace = LedgerReader(self._store).trace(session.journal.run)
        if trace.outcome is None or any(step.error == "Refused: budget" for step in trace.steps):
            return False
        apply_rule([trace], self._fail_when)
        trace.name = f"run{len(self.corpus.specimens):04}"
        self.corpus.specimens.append(Specimen.of(trace, session.journal, session.injected))
        return True

    def score(self, confirm: bool) -> None:
        traces, labels = self.corpus.traces, self.corpus.labels
        more = {}
        if not labels:
            self.corpus.notes.append("No run with a fault failed, so there is nothing to score.")
            return
        if confirm:
            self._progress("Testing the failures in forks")
            more["locate --confirm"] = found = locate(traces)
            self._confirm(found, self._fail_when, len(traces), None)
            self.corpus.notes += [note for note in found.notes if "forks" in note]
        self.corpus.evaluation = evaluate(traces, labels, also=more)
