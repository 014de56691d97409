"""`Lab` methods that find why runs failed. On files alone they need no store."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import PathLike
from labwarden.lab.confirming import Confirming
from labwarden.lab.labels import Labelling
from labwarden.lab.run import Run

if TYPE_CHECKING:
    from labwarden.debug.corpus.truth import Corpus
    from labwarden.define.agents import Agent
    from labwarden.locate import Evaluation, Localization
    from labwarden.locate.asking import Asker
    from labwarden.traces import Label, Reading

#: A file, a folder, a run, an imported trace or a campaign.
Source = PathLike | Run


class Diagnosing(Labelling, Confirming):
    def _read_traces(
        self,
        sources: tuple[Source, ...],
        by: str | None,
        outcomes: PathLike | None,
        fail_when: str | None,
        typist: Asker | None,
        labels: Path | None = None,
    ) -> Reading:
        from labwarden.locate.judge import classify_messages
        from labwarden.traces.sources import read_sources

        reading = read_sources(
            [self._kept(source.id) if isinstance(source, Run) else os.fspath(source) for source in sources],
            getattr(by, "name", by),
            None if outcomes is None else Path(outcomes),
            fail_when,
            lambda source: self._library().resolve(source) if self._exists else None,
            labels,
        )
        if not (outcomes or fail_when):
            reading.notes += self._apply_labelled_outcomes(reading.traces)
        if typist:
            reading.notes += [*classify_messages(reading.traces, typist), typist.account()]
        return reading

    def _kept(self, name: str) -> str:
        """A source that means a run or campaign of this lab, and never a file. Use it for names from outside."""
        from labwarden.traces.sources import Kept

        return Kept(name)

    def locate(
        self,
        *sources: Source,
        by: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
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
    ) -> Localization:
        """Say what sets the failed runs apart, and which steps to read first.

        `by` treats each call of that sub-agent as one case. Outcomes can come from a file of `outcomes`, or from
        `fail_when`, a CEL expression. `confirm` then tests the answer in rehearsed forks, on up to `trials`
        failures at a time and within `budget`.
        """
        from labwarden.locate import locate
        from labwarden.locate.judge import judge_runs
        from labwarden.traces.cases import worth_splitting

        if confirm and (window or formula or count):
            raise BadInput("--confirm tests a suspect's value, and a plain spectrum has none. Leave one of them out.")
        if budget and not confirm:
            raise BadInput("--budget limits the forks that --confirm makes. Add --confirm.")
        askers = _askers([judge, classify], max_cost, max_tokens)
        reading = self._read_traces(sources, by, outcomes, fail_when, askers.get(classify))
        found = locate(reading.traces, window=window, formula=formula, count=count)
        found.notes[:0] = reading.notes
        if not by and len(reading.traces) < 10 and (agent := worth_splitting(reading.traces)):
            if confirm:  # a search would run the whole campaign again, several times
                raise BadInput(
                    f"Some calls of {agent} failed and others passed. Compare its calls (--by {agent}) to test them."
                )
            found.verdict += f" Some calls of {agent} failed: compare them with its other calls (--by {agent})."
        if judge:
            judge_runs(found, askers[judge])
            self._keep_model_labels(found)
        if confirm:
            self._confirm(found, fail_when, trials, budget)
        return found

    def evaluate(
        self,
        *sources: Source,
        labels: PathLike | None = None,
        by: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
        formula: str | None = None,
        count: str | None = None,
        classify: str | None = None,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
    ) -> Evaluation:
        """Score each way of locating faults. With no file of `labels`, people's labels in this lab are used."""
        from labwarden.locate import evaluate
        from labwarden.traces import read_labels

        file = None if labels is None else Path(labels)
        typist = _askers([classify], max_cost, max_tokens).get(classify)
        reading = self._read_traces(sources, by, outcomes, fail_when, typist, file)
        faults: dict[str, Label] = {} if file else self._labelled_steps(reading.traces)
        faults, notes = (faults, []) if faults else read_labels(reading.traces, file)
        scored = evaluate(reading.traces, faults, formula=formula, count=count)
        scored.notes[:0] = reading.notes + notes
        return scored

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

    def imports(self, *, campaign: str | None = None) -> list[dict[str, Any]]:
        """One row an imported trace, oldest first. `lab.trace(row["id"])` opens one."""
        rows = self._library().imports.rows() if self._exists else []
        return [row for row in rows if campaign in (None, row["campaign"])]

    def corpus(
        self,
        agent: Agent[..., Any] | str | None = None,
        input: Mapping[str, Any] | None = None,
        *,
        output: PathLike | None = None,
        runs: int = 100,
        seed: int = 0,
        faults: Sequence[str] = (),
        frameworks: Sequence[str] = (),
        fail_when: str | None = None,
        score: bool = False,
        confirm: bool = False,
        recur: float = 1.0,
        progress: Callable[[str], None] | None = None,
    ) -> Corpus:
        """Run an agent many times with seeded faults, on a scratch store. With no agent, the shipped tasks.

        `score` fills in the corpus's `evaluation`. `confirm` does so for `locate --confirm` too, in forks where each
        fault strikes again with the chance `recur`.
        """
        from labwarden.lab.corpus import Recipe, make_corpus

        if self._exists:
            self._person("run")
        recipe = Recipe(runs, seed, faults, frameworks, fail_when, score, confirm, recur)
        return make_corpus(agent, input, self.contract, recipe, output, progress or (lambda _: None))


def _askers(models: list[str | None], max_cost: float, max_tokens: int) -> dict[str | None, Asker]:
    from labwarden.locate.asking import Asker

    return {model: Asker(model, max_cost=max_cost, max_tokens=max_tokens) for model in set(models) if model}
