"""Starting, resuming, cancelling and undoing a run, with the scope that each takes. Every front comes through here."""

from __future__ import annotations

import threading
from collections.abc import Mapping

from labwarden.errors import BadInput, Error, NotOwner
from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.parts import AgentSource
from labwarden.ledger.outcomes import error_text
from labwarden.ledger.runs import contract_file_of, run_row
from labwarden.ledger.store import Store
from labwarden.runs.access import Access, Named
from labwarden.runs.launch import AnyAgent, Draft, Launch, undo_launch
from labwarden.runs.options import DriveOptions, RunOptions
from labwarden.runs.sync import block_on
from labwarden.runtime.undo import undo_runs
from labwarden.trust.contract import Contract
from labwarden.trust.contract_file import read_narrowing
from labwarden.trust.contract_source import ContractSource, read_contract
from labwarden.trust.people import Person
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain


def check_detached(options: RunOptions) -> None:
    if options.get("detach") and options.get("wait"):
        raise BadInput("A detached run goes on in another process. Follow it with `labwarden status --watch`.")


def check_contract_change(person: Person, contract: Contract | None, own_file: str | None) -> None:
    """Only an admin may give a run, or its fork, a contract other than its own file."""
    if contract is not None and contract.origin.path != own_file:
        person.require("admin")


def draft_run(access: Access, agent: AnyAgent | str, given: Mapping[str, object] | None, options: RunOptions) -> Draft:
    for option in options.keys() - RunOptions.__annotations__.keys():
        way = "it as `lw.Lab(contract=...)`" if option == "contract" else "the agent's arguments in `input=`"
        raise BadInput(f"A run has no option {option!r}. Give {way}.")
    check_detached(options)
    draft = Draft.of(agent, given, read_contract(access.contract), options.get("campaign"), options.get("seed"))
    if rules := options.get("narrow"):
        draft.more["narrow"] = read_narrowing(rules).model_dump(mode="json", exclude_defaults=True)
    if options.get("dry_run"):
        draft.more["mode"] = "rehearse"
    if options.get("paused"):
        draft.more["paused"] = True
    if options.get("requester"):
        draft.more["requester"] = options["requester"]
    return draft


def record_run(access: Access, draft: Draft) -> Launch:
    """The first one makes the store."""
    person = access.person("run", create=True)
    return Launch.create(access.chain(), draft, person.signature())


async def drive(launch: Launch, options: RunOptions) -> str:
    if options.get("detach"):
        launch.release()
    else:
        await launch.drive(options.get("wait", False), options.get("observer"))
    return launch.run_id


async def start(access: Access, agent: AnyAgent | str, given: Mapping[str, object] | None, options: RunOptions) -> str:
    return await drive(record_run(access, draft_run(access, agent, given, options)), options)


def start_in_thread(
    access: Access, agent: AnyAgent | str, given: Mapping[str, object] | None, options: RunOptions
) -> str:
    launch = record_run(access, draft_run(access, agent, given, options))
    work = drive(launch, {"wait": True, **options})
    threading.Thread(target=block_on, args=(work,), name=f"run {launch.run_id}", daemon=True).start()
    return launch.run_id


async def resume(access: Access, run: Named, source: ContractSource | None, options: DriveOptions) -> str:
    run_id, contract = access.run_id(run), read_contract(source or access.contract)
    check_contract_change(access.person("run"), contract, contract_file_of(access.store, run_id))
    launch = Launch.reopen(access.chain(), run_id, contract)
    return await drive(launch, {**options}) if launch else run_id


def ask_model(
    access: Access, agent: AnyAgent, model: str, prompt: str, contract: Contract | None, campaign: str | None
) -> tuple[Json, str]:
    """In a run of its own, so that it is budgeted and on record. Gives the answer, and that run."""
    source: AgentSource = {"module": "labwarden.debug.asking", "name": agent.name}
    launch = record_run(access, Draft(agent, source, {"model": model, "prompt": prompt}, contract, campaign))
    block_on(launch.drive())
    if (status := launch.setup.journal.status)["status"] != "completed":
        raise Error(f"The model gave no answer (run {launch.run_id}): {error_text(status.get('error'))}")
    return plain(launch.setup.journal.unpack(status["result"])), launch.run_id


def cancel(store: Store, run: str, person: Person, reason: str | None) -> bool:
    """The run ends when it hears of this. False if it was cancelled already."""
    if (status := run_row(store, run).status) == "cancelled":
        return False
    if status in ENDED:
        raise BadInput(f"Run {run} has already {status}, so there is nothing to cancel.")
    store.tell({"kind": "cancel", "run": run, "reason": reason, **person.signature()})
    return True


def undo(access: Access, run: Named, checkpoint: str | None) -> str:
    journal, person = access.journal(run), access.person("run")
    if not journal.ended:
        raise BadInput(f"Run {journal.run} could still go on. Cancel it first: labwarden cancel {journal.run}")
    if (lock := access.store.lock(journal.run)) is None:
        raise NotOwner(f"Another process is finishing or undoing run {journal.run}. Try again when it is done.")
    try:
        for earlier in undo_runs(journal):
            if not earlier.ended or earlier.begun:
                raise BadInput(f"An undo of this run is under way. Go on with it: labwarden resume {earlier.run}")
        launch = undo_launch(access.chain(), journal, checkpoint, person.signature())
    finally:
        lock.release()
    return block_on(drive(launch, {}))
