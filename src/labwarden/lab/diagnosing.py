"""`Lab` methods that find why runs failed. On files alone they need no store."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import PathLike
from labwarden.lab.confirming import Confirming
from labwarden.lab.labelling import Labelling
from labwarden.lab.run import Run

if TYPE_CHECKING:
    from labwarden.debug.corpus.truth import Corpus
    from labwarden.locate import Evaluation, Localization
    from labwarden.locate.asking import Asker
    from labwarden.runtime.agents import Agent
    from labwarden.traces import Label, Reading, Trace

#: A file, a folder, a run, an imported trace or a campaign.
Source = PathLike | Run


class ReadOptions(TypedDict, total=False):
    #: Treat each call of this sub-agent as one case.
    by: str | None
    #: A file of outcomes, or a CEL expression that is true for failed runs.
    outcomes: PathLike | None
    fail_when: str | None


class CorpusOptions(TypedDict, total=False):
    #: A folder for traces.jsonl and labels.jsonl.
    output: PathLike | None
    runs: int
    seed: int
    faults: Sequence[str]
    #: For the shipped tasks.
    frameworks: Sequence[str]
    #: By default a run fails if its agent raises.
    fail_when: str | None
    #: Fill in the corpus's `evaluation`; with `confirm`, for `locate --confirm` too.
    score: bool
    confirm: bool
    progress: Callable[[str], None]


class Diagnosing(Labelling, Confirming):
    def _read_traces(
        self, sources: tuple[Source, ...], options: ReadOptions, typist: Asker | None = None, skip: Path | None = None
    ) -> Reading:
        from labwarden.locate.judge import classify_messages
        from labwarden.traces import read_traces

        for name in options.keys() - ReadOptions.__annotations__.keys():
            raise BadInput(f"There is no option {name!r}. {suggest(name, ReadOptions.__annotations__)}")
        outcomes = options.get("outcomes")
        reading = read_traces(
            [source.id if isinstance(source, Run) else os.fspath(source) for source in sources],
            by=options.get("by"),
            outcomes=None if outcomes is None else Path(outcomes),
            fail_when=options.get("fail_when"),
            resolvers=[lambda source: self._library().resolve(source) if self._exists else None],
            skip=[skip] if skip else [],
        )
        if not (outcomes or options.get("fail_when")):
            reading.notes += self._apply_labelled_outcomes(reading.traces)
        if typist:
            reading.notes += [*classify_messages(reading.traces, typist), typist.account()]
        return reading

    def kept(self, name: str) -> str:
        """A source that means a run or campaign of this lab, and never a file. Use it for names from outside."""
        from labwarden.traces.sources import Kept

        return Kept(name)

    def locate(
        self,
        *sources: Source,
        window: str | None = None,
        formula: str | None = None,
        count: str | None = None,
        judge: str | None = None,
        classify: str | None = None,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
        confirm: bool = False,
        trials: int = 10,
        budget: Mapping[str, float] | None = None,
        **options: Unpack[ReadOptions],
    ) -> Localization:
        """Say what sets the failed runs apart, and which steps to read first.

        `confirm` then tests the suspects in rehearsed forks, on up to `trials` failures each and within `budget`.
        """
        from labwarden.locate import locate
        from labwarden.locate.judge import judge_runs
        from labwarden.traces.cases import worth_splitting

        if confirm and (window or formula or count):
            raise BadInput("--confirm tests a suspect's value, and a plain spectrum has none. Leave one of them out.")
        if budget and not confirm:
            raise BadInput("--budget limits the forks that --confirm makes. Add --confirm.")
        askers = _askers([judge, classify], max_cost, max_tokens)
        reading = self._read_traces(sources, options, askers.get(classify))
        found = locate(reading.traces, window=window, formula=formula, count=count, notes=reading.notes)
        if not options.get("by") and len(reading.traces) < 10 and (agent := worth_splitting(reading.traces)):
            found.verdict += f" Some calls of {agent} failed: add `--by {agent}` to compare them with the others."
        if judge:
            judge_runs(found, askers[judge])
            self._keep_model_labels(found)
        if confirm:
            self._confirm(found, options.get("fail_when"), trials, budget)
        return found

    def confirm(
        self,
        *sources: Source,
        trials: int = 10,
        budget: Mapping[str, float] | None = None,
        **options: Unpack[ReadOptions],
    ) -> Localization:
        """`locate`, with its suspects put to the test. See the result's `confirmations`."""
        return self.locate(*sources, confirm=True, trials=trials, budget=budget, **options)

    def evaluate(
        self,
        *sources: Source,
        labels: PathLike | None = None,
        formula: str | None = None,
        count: str | None = None,
        classify: str | None = None,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
        **options: Unpack[ReadOptions],
    ) -> Evaluation:
        """Score each way of locating faults. With no file of `labels`, people's labels in this lab are used."""
        from labwarden.locate import evaluate
        from labwarden.traces import read_labels

        file = None if labels is None else Path(labels)
        reading = self._read_traces(sources, options, _askers([classify], max_cost, max_tokens).get(classify), file)
        faults: dict[str, Label] = {} if file else self._labelled_steps(reading.traces)
        faults, notes = (faults, []) if faults else read_labels(reading.traces, file)
        formula, count = formula or "kulczynski2", count or "coverage"
        return evaluate(reading.traces, faults, formula=formula, count=count, notes=reading.notes + notes)

    def import_traces(
        self,
        *sources: PathLike,
        campaign: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
    ) -> dict[str, Any]:
        """Keep outside traces in the lab, under the first source's name unless given a `campaign`."""
        from labwarden.traces import read_traces
        from labwarden.trust.secrets import Redactor

        paths = [Path(source) for source in sources]
        reading = read_traces(paths, outcomes=None if outcomes is None else Path(outcomes), fail_when=fail_when)
        name = (campaign or "").strip() or paths[0].resolve().name.partition(".")[0] or "imported"
        person = self._person("run", create=True)
        added = self._library().imports.add(reading.traces, name, person.signature(), Redactor(self._store.folder))
        return {**added, "notes": reading.notes}

    def imported(self, campaign: str | None = None) -> list[dict[str, Any]]:
        """One row an imported trace, oldest first. `lab.trace(row["id"])` opens one."""
        rows = self._library().imports.rows() if self._exists else []
        return [row for row in rows if campaign in (None, row["campaign"])]

    def corpus(
        self,
        agent: Agent[..., Any] | str | None = None,
        input: Mapping[str, Any] | None = None,
        **options: Unpack[CorpusOptions],
    ) -> Corpus:
        """Run an agent many times with seeded faults, on a scratch store. With no agent, the shipped tasks."""
        from labwarden.lab.corpus import make_corpus

        for name in options.keys() - CorpusOptions.__annotations__.keys():
            raise BadInput(f"A corpus has no option {name!r}. {suggest(name, CorpusOptions.__annotations__)}")
        if self._exists:
            self._person("run")
        return make_corpus(agent, input, self.contract, options)

    def traces(self, *sources: Source, **options: Unpack[ReadOptions]) -> list[Trace]:
        """The sources as `locate` sees them."""
        return self._read_traces(sources, options).traces


def _askers(models: list[str | None], max_cost: float, max_tokens: int) -> dict[str | None, Asker]:
    from labwarden.locate.asking import Asker

    return {model: Asker(model, max_cost=max_cost, max_tokens=max_tokens) for model in set(models) if model}
