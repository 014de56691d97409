"""Takes ownership of a run, new or old, and drives it. Nothing is stored until all input has been checked."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from labwarden.debug.confirm.trial_fork import end_if_abandoned_test
from labwarden.debug.recheck import recheck_agent
from labwarden.define import loading
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.define.scripts import stop_if_being_loaded
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, NotOwner, Refused, Unencodable
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import CancelRecord
from labwarden.ledger.kinds.parts import AgentSource, Author
from labwarden.ledger.kinds.run import ContractRecord, StartOptions, StartRecord
from labwarden.ledger.recorder import Observer, Recorder
from labwarden.ledger.store import Lock
from labwarden.runs.undo import plan_undo, undo_agent
from labwarden.runtime import revisions
from labwarden.runtime.environment import describe_environment
from labwarden.runtime.permissions import record_contract
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.undo import owes_undo
from labwarden.runtime.working_folder import in_folder_of
from labwarden.trust.contract import Contract
from labwarden.trust.contract_file import load_contract, parse_contract
from labwarden.trust.decisions import OpenRequest
from labwarden.trust.fit import check_fit
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person
from labwarden.trust.requests import list_requests
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

AnyAgent = Agent[..., object]
_BY_RULE: Author = {"by": "contract", "via": "rule"}


class UnfitInput(BadInput):
    """The fault is in the input, and so its sender's, and not in the code or the contract."""


def fit_contract(contract: Contract | None, agent: AnyAgent | None) -> list[str]:
    roles = {name: found.role for name, found in known(Agent, agent).items()}
    return check_fit(contract, known(Tool, agent), roles) if contract else []


def check_campaign(name: str | None) -> None:
    if name is not None and not (name and name.strip() == name and name.isprintable()):
        raise BadInput(f"{name!r} is not a name for a campaign. Use printable text, with no space at its ends.")


def read_input(agent: AnyAgent, given: Mapping[str, object] | None) -> Json:
    if not isinstance(given, Mapping | None):
        example = ", ".join(f'"{name}": ...' for name in agent.signature.names)
        raise UnfitInput(f"The input names the arguments of {agent.name}, as in {{{example}}}.")
    try:
        read = agent.signature.read_arguments(given or {})
        return encode({name: read[name] for name in given or {}})  # defaults stay the code's own
    except (ValueError, Unencodable) as error:
        raise UnfitInput(f"The input does not fit {agent.name}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


@dataclass
class Draft:
    """A run that has been checked and not yet stored. `more` goes into its start record."""

    agent: AnyAgent
    source: AgentSource
    input: Json
    contract: Contract | None
    campaign: str | None = None
    seed: int | None = None
    more: StartOptions = field(default_factory=StartOptions)
    parent: Journal | None = None

    def __post_init__(self) -> None:
        check_campaign(self.campaign)

    @classmethod
    def of(
        cls,
        agent: AnyAgent | str,
        given: Mapping[str, object] | None,
        contract: Contract | None,
        campaign: str | None = None,
        seed: int | None = None,
    ) -> Draft:
        stop_if_being_loaded()
        target = agent if isinstance(agent, str) else None
        found = loading.load_agent(agent) if isinstance(agent, str) else agent
        if not isinstance(found, Agent):
            raise BadInput(f"{getattr(found, '__name__', found)!r} is not an agent. Mark it with @lw.agent.")
        fit_contract(contract, found)
        return cls(found, loading.locate(found, target), read_input(found, given), contract, campaign, seed)


def recorded_contract(journal: Journal, record: ContractRecord | None = None) -> Contract | None:
    """The contract in force, or that of an earlier `contract` record."""
    recorded = record or journal.contract
    return parse_contract(journal.unpack(recorded["text"]), str(recorded["file"])) if recorded.get("digest") else None


def remembered_contract(journal: Journal) -> Contract | None:
    """The file as it is now, or as it was recorded if it is gone."""
    file = Path(journal.contract.get("file") or "")
    return load_contract(file) if file.is_absolute() and file.exists() else recorded_contract(journal)


def _own_agent(journal: Journal) -> AnyAgent:
    if outside := journal.start.get("outside"):
        problem = f"Run {journal.run} takes its calls from {outside}, so it has no code to load."
        raise BadInput(f"{problem} It goes on when that starts again.")
    with in_folder_of(journal):
        return loading.find_agent(journal.start["source"])


def agent_of(journal: Journal) -> AnyAgent:
    agent = _own_agent(journal)
    if "recheck_of" in journal.start:
        return recheck_agent(agent)
    return undo_agent(agent) if "undo_of" in journal.start else agent


class Launch:
    """Holds the run's lock from the moment it is made until `drive` returns."""

    def __init__(self, setup: Setup, lock: Lock) -> None:
        self.setup = setup
        self.run_id = setup.journal.run
        self.session: Session | None = None
        self._lock = lock
        setup.review = self._review
        setup.sole_actor = lock.proves_death

    @classmethod
    def create(cls, chain: LabChain, draft: Draft, by: Author, run_id: str | None = None) -> Launch:
        store, contract = chain.store, draft.contract
        run_id = run_id or secrets.token_hex(5)
        if (lock := store.lock(run_id)) is None:
            raise NotOwner(f"Run {run_id} is live in another process.")
        with _released_on_error(lock):
            journal = Journal(store, run_id, draft.parent)
            recorder, redact = Recorder(journal), Redactor(store.folder)
            environment = describe_environment(draft.source.get("file"), contract.environment if contract else ())
            start: StartRecord = {
                "kind": "start",
                "agent": draft.agent.name,
                "role": draft.agent.role,
                "version": draft.agent.version,
                "revision": revisions.revision_of(draft.parent) if draft.parent else revisions.LATEST,
                "source": draft.source,
                "cwd": draft.parent.start.get("cwd") if draft.parent else os.getcwd(),
                "input": recorder.pack(redact(draft.input)),
                "campaign": draft.campaign or run_id,
                "seed": secrets.randbits(48) if draft.seed is None else draft.seed,
                "environment": recorder.pack(redact(environment)),
                **by,
                **redact(draft.more),
            }
            if "results" in start:
                start["results"] = {path: recorder.pack(value) for path, value in start["results"].items()}
            recorder.add(start)
            record_contract(recorder, contract)  # in the same commit, so no crash leaves a run with no contract
            recorder.commit()
        return cls(Setup(journal, chain, contract, draft.agent), lock)

    @classmethod
    def reopen(cls, chain: LabChain, run_id: str, contract: Contract | None = None) -> Launch | None:
        """None if the run has ended and nothing is left to do. Raises `NotOwner` if it is live."""
        if (lock := chain.store.lock(run_id)) is None:
            raise NotOwner(
                f"Run {run_id} is live in another process. Follow it with `labwarden status {run_id} --watch`."
            )
        with _released_on_error(lock):
            journal = Journal.load(chain.store, run_id)
            if journal.ended and not journal.begun and not owes_undo(journal):
                lock.release()
                return None
            # A cancelled run needs its code only to settle or stop what its tools started.
            cancelled = _is_cancelled(chain, journal)
            if cancelled and not any(begun.intent for begun in journal.begun.values()):
                return cls(_without_code(chain, journal), lock)
            try:
                agent, contract = agent_of(journal), contract or remembered_contract(journal)
                fit_contract(contract, agent)
            except BadInput:
                if not cancelled:
                    raise
                return cls(_without_code(chain, journal), lock)
        return cls(Setup(journal, chain, contract, agent), lock)

    def release(self) -> None:
        """Leave the run for somebody else to drive."""
        self._lock.release()

    async def drive(
        self, wait: bool = False, observer: Observer | None = None, make: Callable[[Setup], Session] = Session
    ) -> None:
        setup, journal = self.setup, self.setup.journal
        setup.wait, setup.observer = wait, observer
        try:
            if not journal.ended or journal.begun:
                self.session = make(setup)
                end_if_abandoned_test(self.session)
                await self.session.drive()
                if self.session.diverged and _is_cancelled(setup.chain, journal):
                    await make(_without_code(setup.chain, journal)).drive()
            undo = undo_launch(setup.chain, journal, None, _BY_RULE) if journal.ended and owes_undo(journal) else None
        finally:
            self._lock.release()
        if undo is not None:
            await undo.drive(wait, observer)

    async def _review(self, request_id: str, reviewer: str) -> None:
        """The reviewer runs as a run of its own, so that what it did is on record too."""
        chain, journal = self.setup.chain, self.setup.journal
        party = Person(f"agent:{reviewer}", frozenset(), "review")
        request = next((found for found in list_requests(chain.store, journal.run) if found.id == request_id), None)
        if request is None or party.name in request.votes:
            return
        agent = known(Agent, self.setup.agent)[reviewer]
        given = dict(zip(agent.signature.names, [request.to_json()], strict=False))
        draft = Draft.of(agent, given, self.setup.contract, journal.campaign)
        draft.more["reviews"] = request_id
        review = Launch.create(chain, draft, _BY_RULE)
        review.setup.review = None
        await review.drive()
        verdict = decode(review.setup.journal.unpack(review.setup.journal.status.get("result")))
        approves, reason = (
            (verdict.get("approve"), verdict.get("reason")) if isinstance(verdict, dict) else (verdict, None)
        )
        with contextlib.suppress(BadInput, Refused), chain.store.transaction():  # decided meanwhile, or its own
            opened = OpenRequest(chain.refresh(), request_id, request.shown)
            if approves is True or approves is False:
                (opened.approve if approves else opened.deny)(party, reason and str(reason), review=review.run_id)


def undo_launch(chain: LabChain, journal: Journal, checkpoint: str | None, by: Author) -> Launch:
    """The caller holds the lock of the run to undo, so that no two processes plan the same steps."""
    agent = _own_agent(journal)
    plan = plan_undo(journal, agent, checkpoint)
    draft = Draft(undo_agent(agent), journal.start["source"], plan, remembered_contract(journal), journal.campaign)
    draft.more = {"undo_of": journal.run, "cwd": journal.start.get("cwd")}
    return Launch.create(chain, draft, by)


def _is_cancelled(chain: LabChain, journal: Journal) -> bool:
    return bool(chain.of_kind(CancelRecord, journal.run))


def _without_code(chain: LabChain, journal: Journal) -> Setup:
    return Setup(journal, chain, recorded_contract(journal), None)


@contextlib.contextmanager
def _released_on_error(lock: Lock) -> Iterator[None]:
    try:
        yield
    except BaseException:
        lock.release()
        raise
