"""Runs an agent again on its record, and perhaps its sandboxed calls too, to see that it ends the same way."""

from __future__ import annotations

from labwarden.debug import recheck
from labwarden.debug.replay import Replay, Replaying, environment_changes
from labwarden.debug.scratch import scratch_lab
from labwarden.runs.access import Access, Named
from labwarden.runs.launch import Draft, Launch, agent_of, remembered_contract
from labwarden.runs.sync import block_on
from labwarden.runtime.session import Setup
from labwarden.values.canonical import Json


def replay(access: Access, run: Named, execute: bool) -> Replay:
    person, moved = access.person("run"), access.journal(run)
    agent, contract = agent_of(moved), remembered_contract(moved)
    warnings = environment_changes(moved, contract.environment if contract else [])
    with scratch_lab(access.store) as chain:
        moved.store = chain.store
        replaying = Replaying(Setup(moved, chain, contract, agent))
        block_on(replaying.session.drive())
        report = replaying.report(warnings)
    if execute:
        journal = access.journal(run)
        more: Json = {name: journal.start[name] for name in ("narrow", "requester", "cwd") if name in journal.start}
        again = recheck.recheck_agent(agent), journal.start["source"], recheck.plan_recheck(journal)
        draft = Draft(*again, contract, journal.campaign, more={**more, "recheck_of": journal.run})
        launch = Launch.create(access.chain(), draft, person.signature())
        block_on(launch.drive())
        report.recheck = launch.run_id
        report.executed = sum("executed" in entry for entry in launch.setup.journal.results.values())
        report.differences = recheck.differences(journal, launch.setup.journal)
    return report
