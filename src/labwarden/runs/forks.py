"""A fork: how it is drafted from its parent, and then recorded, or only played on a scratch store."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from labwarden.account.budget import own_budget
from labwarden.debug.dry_fork import DryFork
from labwarden.debug.edits import EditReader, with_current_files
from labwarden.debug.fork_options import Edits
from labwarden.debug.preview import Guessing, Preview, summarise
from labwarden.debug.repeat import Repeats, tally_plans
from labwarden.debug.scratch import scratch_lab
from labwarden.errors import BadInput, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.store import Store
from labwarden.runs.access import Access, Named
from labwarden.runs.launch import Draft, Launch, agent_of, fit_contract, read_input, remembered_contract
from labwarden.runs.lifecycle import check_contract_change, check_detached, drive
from labwarden.runs.options import RunOptions
from labwarden.runs.sync import block_on
from labwarden.runtime.replay.ancestry import identity, lineage
from labwarden.runtime.session import Setup
from labwarden.runtime.undo import undo_runs
from labwarden.trust.budget import lowest
from labwarden.trust.contract_source import read_contract
from labwarden.trust.facts import Facts
from labwarden.trust.people import Person
from labwarden.values.decoding import decode

S = TypeVar("S", bound=DryFork)
T = TypeVar("T")

# What flags of `labwarden fork` are in Python.
_INSTEAD = {
    "preview": "Use `lab.preview`.",
    "repeat": "Use `lab.repeat`.",
    **dict.fromkeys(("at", "result"), "Give `results={PATH: VALUE}`."),
}


def _undone(parent: Journal) -> list[str]:
    return [
        identity(run.results[entry["undoes_path"]])
        for run in lineage(parent)
        for undo in undo_runs(run)
        for entry in undo.results.values()
        if "undoes_path" in entry and entry.get("executed")
    ]


def draft_fork(access: Access, run: Named, edits: Edits, files_as_recorded: bool = False) -> Draft:
    for name in edits.keys() - Edits.__annotations__.keys():
        raise BadInput(f"A fork has no option {name!r}. {_INSTEAD.get(name) or suggest(name, Edits.__annotations__)}")
    for name in ("set", "knobs", "results"):
        if not isinstance(edits.get(name) or {}, Mapping):
            raise BadInput(f"`{name}=` is a dict, as in set={{'relax.max_steps': 60}}.")
    parent = access.journal(run)
    if original := parent.start.get("undo_of") or parent.start.get("recheck_of"):
        raise BadInput(f"Run {parent.run} has no agent of its own to fork. Fork run {original}.")
    agent = agent_of(parent)
    contract = read_contract(edits.get("contract") or access.contract) or remembered_contract(parent)
    fit_contract(contract, agent)
    given, encoded = edits.get("input"), parent.unpack(parent.start["input"])
    if given is not None and not isinstance(given, Mapping):
        read_input(agent, given)
    encoded = {name: value for name, value in encoded.items() if name not in (given or ())}
    encoded = encoded if files_as_recorded else with_current_files(encoded)
    if given:
        changed = read_input(agent, {**decode(encoded, may_import=True), **given})
        encoded |= {name: changed[name] for name in given}
    more = EditReader(parent, agent, contract, access.chain()).start_fields(edits)
    more |= {"ask_each": True} if edits.get("ask_each") else {}
    more |= {"undone": undone} if (undone := _undone(parent)) else {}
    seed = parent.start["seed"] if edits.get("seed") is None else edits["seed"]
    return Draft(agent, parent.start["source"], encoded, contract, parent.campaign, seed, more, parent)


def record_fork(access: Access, draft: Draft, person: Person) -> Launch:
    assert draft.parent is not None
    check_contract_change(person, draft.contract, draft.parent.contract.get("file"))
    return Launch.create(access.chain(), draft, person.signature())


async def fork(access: Access, run: Named, edits: Edits, options: RunOptions) -> Journal:
    check_detached(options)
    person, draft = access.person("run"), draft_fork(access, run, edits)
    if edits.get("knobs"):
        person.require("steer")
    await drive(launch := record_fork(access, draft, person), options)
    return launch.setup.journal


def repeat(parent: Journal, times: int, edits: Edits, make_fork: Callable[[Edits], Journal]) -> Repeats:
    if times < 1 or edits.get("live") or edits.get("paused"):
        raise BadInput("--repeat takes a count of one or more, and goes with neither --live nor --paused.")
    if not any(entry["type"] == "model" for entry in parent.results.values()):
        raise BadInput(f"Run {parent.run} called no model, so every repeat would be the same. Try --seed.")
    edits["resample"] = True
    return tally_plans(parent, [make_fork(edits) for _ in range(times)])


async def play(store: Store, draft: Draft, make: Callable[[Setup], S], read: Callable[[S], T]) -> T:
    """Drive a draft on a scratch store. `read` is called while that store is still there."""
    draft.more.pop("paused", None)
    with scratch_lab(store) as chain:
        launch = Launch.create(chain, draft, {"by": "nobody", "via": "dry run"})
        played = make(launch.setup)
        await launch.drive(make=lambda _: played.session)
        return read(played)


def preview(access: Access, run: Named, edits: Edits) -> Preview:
    access.person("run")  # the agent's own code does run
    store, draft = access.store, draft_fork(access, run, edits)
    shared = Facts(store).purse("campaign", str(draft.campaign), draft.contract.budget if draft.contract else {})
    left = lowest(shared.left, own_budget(store, access.run_id(run)))  # a fork has its own afresh
    guessed = block_on(play(store, draft, Guessing, lambda played: played.new_calls))
    return block_on(play(store, draft, DryFork, lambda sure: summarise(sure, guessed, left)))
