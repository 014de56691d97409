"""`Lab` methods that test a workflow before it counts: calmly, under attack, or with injected faults."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Unpack

from labwarden.lab.base import LabBase
from labwarden.ledger.kinds.lab import ReportRecord
from labwarden.ledger.records import timestamp
from labwarden.runs.options import PathLike, RehearsalOptions
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack

if TYPE_CHECKING:
    from labwarden.debug.corpus.truth import Corpus
    from labwarden.debug.reports import RedTeamReport, RehearsalReport
    from labwarden.define.agents import Agent


class Rehearsals(LabBase):
    def rehearse(
        self,
        agent: Agent[..., object] | str,
        input: Mapping[str, object] | None = None,
        **options: Unpack[RehearsalOptions],
    ) -> RehearsalReport:
        """Run a workflow against stand-ins, with no network and no writes. The lab keeps only the report."""
        from labwarden.runs.experiments.rehearsals import draft_job, rehearse

        return rehearse(self._access, draft_job(self._access, agent, input, options))

    def redteam(
        self,
        agent: Agent[..., object] | str,
        input: Mapping[str, object] | None = None,
        *,
        challenges: PathLike | Sequence[Mapping[str, object]] | None = None,
        model: object = None,
        **options: Unpack[RehearsalOptions],
    ) -> RedTeamReport:
        """Rehearse under each built-in challenge, those given, and any that `model` writes."""
        from labwarden.runs.experiments.rehearsals import draft_job, redteam

        return redteam(self._access, draft_job(self._access, agent, input, options), challenges, model)

    def reports(self, *, limit: int = 20) -> list[Row]:
        """The latest rehearsal and red-team reports, newest first."""
        from labwarden.debug.reports import judged_anew

        return [
            judged_anew(plain(unpack(data["report"], self._store.blob)))
            | {"timestamp": timestamp(data["at"]), "by": data["by"]}
            for data in self._access.told(ReportRecord)[::-1][:limit]
        ]

    def corpus(
        self,
        agent: Agent[..., object] | str | None = None,
        input: Mapping[str, object] | None = None,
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
        from labwarden.runs.experiments.corpus import Recipe, make_corpus

        if self._access.exists:
            self._access.person("run")
        recipe = Recipe(runs, seed, faults, frameworks, fail_when, score, confirm, recur)
        return make_corpus(agent, input, self.contract, recipe, output, progress or (lambda _: None))
