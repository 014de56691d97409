"""`Lab` methods that explain, compare and replay runs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Unpack

from labwarden.errors import BadInput
from labwarden.lab.forks import Edits
from labwarden.lab.rehearsals import Rehearsing
from labwarden.lab.run import Run

if TYPE_CHECKING:
    from labwarden.debug.diff import Diff
    from labwarden.debug.repeat import Repeats
    from labwarden.debug.replay import Replay
    from labwarden.provenance.graph.model import Graph


class Debugging(Rehearsing):
    def graph(self, run: str | Run) -> Graph:
        """The causal graph of the run's calls, messages, decisions and artifacts."""
        from labwarden.provenance.graph.builder import causal_graph

        return causal_graph(self._journal(run))

    def why(self, run: str | Run, path: str, *, depth: int | None = None) -> Graph:
        """The part of the graph that led to one step, as far back as `depth` edges."""
        return self.graph(run).leading_to(path, depth)

    def diff(self, a: str | Run, b: str | Run) -> Diff:
        from labwarden.debug.diff import compare

        return compare(self._journal(a), self._journal(b))

    def repeat(self, run: str | Run, times: int, **edits: Unpack[Edits]) -> Repeats:
        """Fork `times` times with fresh model replies, and count how often each plan comes out."""
        from labwarden.debug.repeat import tally_plans

        parent = self._journal(run)
        if times < 1 or edits.get("live") or edits.get("paused"):
            raise BadInput("--repeat takes a count of one or more, and goes with neither --live nor --paused.")
        if not any(entry["type"] == "model" for entry in parent.results.values()):
            raise BadInput(f"Run {parent.run} called no model, so every repeat would be the same. Try --seed.")
        edits["resample"] = True
        return tally_plans(parent, [self.fork(run, **edits)._journal for _ in range(times)])

    def replay(self, run: str | Run, *, execute: bool = False) -> Replay:
        """Run the agent on its record, with no live call, and check that it ends the same way.

        With `execute`, the sandboxed calls are then executed again, on the campaign's budget, and compared.
        """
        from labwarden.debug import recheck
        from labwarden.debug.replay import Replaying, environment_changes
        from labwarden.debug.scratch import scratch_lab
        from labwarden.runs.launch import Draft, Launch, agent_of, remembered_contract
        from labwarden.runs.sync import block_on
        from labwarden.runtime.session import Setup

        person, moved = self._person("run"), self._journal(run)
        agent, contract = agent_of(moved), remembered_contract(moved)
        warnings = environment_changes(moved, contract.environment if contract else [])
        with scratch_lab(self._store) as chain:
            moved.store = chain.store
            session = Replaying(Setup(moved, chain, contract, agent))
            block_on(session.drive())
            report = session.report(warnings)
        if execute:
            journal = self._journal(run)
            more: dict[str, Any] = {
                name: journal.start[name] for name in ("narrow", "requester", "cwd") if name in journal.start
            }
            again = recheck.recheck_agent(agent), journal.start["source"], recheck.plan_recheck(journal)
            draft = Draft(*again, contract, journal.campaign, more={**more, "recheck_of": journal.run})
            launch = Launch.create(self._chain(), draft, person.signature())
            block_on(launch.drive())
            report.recheck = launch.run_id
            report.executed = sum("executed" in entry for entry in launch.setup.journal.results.values())
            report.differences = recheck.differences(journal, launch.setup.journal)
        return report
