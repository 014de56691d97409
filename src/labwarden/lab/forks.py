"""`Lab` methods that fork a run, or say what a fork would do."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import ContractSource, LabBase, read_contract
from labwarden.lab.run import Run
from labwarden.lab.runs import check_detached
from labwarden.ledger.records import Fields

if TYPE_CHECKING:
    from labwarden.debug.preview import Preview
    from labwarden.ledger.journal import Journal
    from labwarden.runs.launch import Draft
    from labwarden.runtime.session import Session, Setup

S = TypeVar("S", bound="Session")
T = TypeVar("T")
Observer = Callable[[Fields], None] | None
_COUNTS = ("reused", "edited", "rehearsed", "executed")  # a call counts as the first that it is


# What flags of `labwarden fork` are in Python.
_INSTEAD = {
    "preview": "Use `lab.preview`.",
    "repeat": "Use `lab.repeat`.",
    **dict.fromkeys(("at", "result"), "Give `results={PATH: VALUE}`."),
}


class Edits(TypedDict, total=False):
    """How a fork differs from its parent. It always runs the code as it is now."""

    #: By the path of a tool call, model reply, message, answer, knob or sub-agent, what it gives instead.
    results: Mapping[str, Any] | None
    #: Arguments of the run's agent. Those left out keep the parent's values.
    input: Mapping[str, Any] | None
    #: Run the failed calls again and keep the others, even if their tool has changed.
    failed: bool
    #: New values by `"TOOL.ARGUMENT"`.
    set: Mapping[str, Any] | None
    knobs: Mapping[str, Any] | None
    seed: int | None
    #: For every model call, or by the name of the agent that makes it.
    model: str | Mapping[str, str] | None
    prompt: str | Mapping[str, str] | None
    #: Ask the models again instead of reusing their replies.
    resample: bool
    contract: ContractSource | None
    #: Really make world-changing calls. Otherwise their stand-ins run.
    live: bool
    #: Hold the first new call, to go on from there with `step`.
    paused: bool
    #: Have a person approve each world-changing call, even where the contract would not ask.
    ask_each: bool


class ForkedRun(Run):
    """Its counts are of tool calls, and each call is in one of them at most."""

    def _count(self, how: str, kind: str = "tool") -> int:
        calls = (entry for entry in self._journal.results.values() if entry["type"] == kind)
        return sum(next(filter(entry.get, _COUNTS), None) == how for entry in calls)

    @property
    def executed(self) -> int:
        return self._count("executed")

    @property
    def reused(self) -> int:
        return self._count("reused")

    @property
    def rehearsed(self) -> int:
        return self._count("rehearsed")

    @property
    def edited(self) -> int:
        return self._count("edited")

    @property
    def unreached(self) -> list[str]:
        """The paths of edits that the fork has not come to."""
        journal = self._journal
        edited = [path for path in journal.start.get("results", ()) if path not in journal.start.get("kept", ())]
        return [path for path in edited if path not in journal.results and (path, "return") not in journal.notes]

    def to_json(self) -> dict[str, Any]:
        parent, counts = self._journal.start["parent"]["run"], {how: self._count(how) for how in _COUNTS}
        counts |= {f"{how}_model_calls": self._count(how, "model") for how in ("executed", "reused")}
        return {**super().to_json(), **counts, "parent": parent, "unreached": self.unreached}


def _undone(parent: Journal) -> list[str]:
    from labwarden.runtime.replay.reuse_rules import identity, lineage
    from labwarden.runtime.undo import undo_runs

    return [
        identity(run.results[entry["undoes_path"]])
        for run in lineage(parent)
        for undo in undo_runs(run)
        for entry in undo.results.values()
        if "undoes_path" in entry and entry.get("executed")
    ]


class Forking(LabBase):
    def _draft_fork(self, run: str | Run, edits: Edits, files_as_recorded: bool = False) -> Draft:
        from labwarden.debug.edits import EditReader, with_current_files
        from labwarden.runs.launch import Draft, agent_of, fit_contract, read_input, remembered_contract

        for name in edits.keys() - Edits.__annotations__.keys():
            raise BadInput(
                f"A fork has no option {name!r}. {_INSTEAD.get(name) or suggest(name, Edits.__annotations__)}"
            )
        for name in ("set", "knobs", "results"):
            if not isinstance(edits.get(name) or {}, Mapping):
                raise BadInput(f"`{name}=` is a dict, as in set={{'relax.max_steps': 60}}.")
        parent = self._journal(run)
        if original := parent.start.get("undo_of") or parent.start.get("recheck_of"):
            raise BadInput(f"Run {parent.run} has no agent of its own to fork. Fork run {original}.")
        agent = agent_of(parent)
        contract = read_contract(edits.get("contract") or self.contract) or remembered_contract(parent)
        fit_contract(contract, agent)
        given, encoded = edits.get("input"), parent.unpack(parent.start["input"])
        if given is not None and not isinstance(given, Mapping):
            read_input(agent, given)
        encoded = {name: value for name, value in encoded.items() if name not in (given or ())}
        encoded = encoded if files_as_recorded else with_current_files(encoded)
        if given:
            from labwarden.values.decoding import decode

            changed = read_input(agent, {**decode(encoded, may_import=True), **given})
            encoded |= {name: changed[name] for name in given}
        more = EditReader(parent, agent, contract, self._chain()).start_fields(edits)
        more |= {"ask_each": True} if edits.get("ask_each") else {}
        more |= {"undone": undone} if (undone := _undone(parent)) else {}
        seed = parent.start["seed"] if edits.get("seed") is None else edits["seed"]
        return Draft(agent, parent.start["source"], encoded, contract, parent.campaign, seed, more, parent)

    async def _play(self, draft: Draft, make: Callable[[Setup], S], read: Callable[[S], T]) -> T:
        """Drive a draft on a scratch store. `read` is called while that store is still there."""
        from labwarden.debug.scratch import scratch_lab
        from labwarden.runs.launch import Launch

        draft.more.pop("paused", None)
        with scratch_lab(self._store) as chain:
            launch = Launch.create(chain, draft, {"by": "nobody", "via": "dry run"})
            session = make(launch.setup)
            await launch.drive(make=lambda _: session)
            return read(session)

    async def _preview(self, run: str | Run, edits: Edits) -> Preview:
        from labwarden.account.budget import own_budget
        from labwarden.debug.dry_fork import DryFork
        from labwarden.debug.preview import Guessing, summarise
        from labwarden.trust.budget import lowest
        from labwarden.trust.facts import Facts

        self._person("run")  # the agent's own code does run
        draft = self._draft_fork(run, edits)
        shared = Facts(self._store).purse(
            "campaign", str(draft.campaign), draft.contract.budget if draft.contract else {}
        )
        left = lowest(shared.left, own_budget(self._store, self._run_id(run)))  # a fork has its own afresh
        guessed = await self._play(draft, Guessing, lambda session: session.new_calls)
        return await self._play(draft, DryFork, lambda sure: summarise(sure, guessed, left))

    async def afork(
        self,
        run: str | Run,
        *,
        detach: bool = False,
        wait: bool = False,
        observer: Observer = None,
        **edits: Unpack[Edits],
    ) -> ForkedRun:
        """As `fork`, for async code."""
        from labwarden.runs.launch import Launch

        check_detached(detach, wait)
        person = self._person("run")
        draft = self._draft_fork(run, edits)
        assert draft.parent is not None
        if draft.contract is not None and draft.contract.origin.path != draft.parent.contract.get("file"):
            person.require("admin")
        if edits.get("knobs"):
            person.require("steer")
        launch = Launch.create(self._chain(), draft, person.signature())
        if detach:
            launch.release()
        else:
            await launch.drive(wait, observer)
        forked = ForkedRun(self._store, launch.run_id)
        forked._loaded = launch.setup.journal
        return forked

    def fork(
        self,
        run: str | Run,
        *,
        detach: bool = False,
        wait: bool = False,
        observer: Observer = None,
        **edits: Unpack[Edits],
    ) -> ForkedRun:
        """Run again with edits, reusing every result that they leave valid. The parent never changes.

        With `detach`, the fork is only checked and recorded, for `resume` or a worker.
        """
        from labwarden.runs.sync import block_on

        forked: ForkedRun = block_on(self.afork(run, detach=detach, wait=wait, observer=observer, **edits))
        return forked

    def preview(self, run: str | Run, **edits: Unpack[Edits]) -> Preview:
        """What a fork with these edits would run, and its cost. It executes and stores nothing."""
        from labwarden.runs.sync import block_on

        previewed: Preview = block_on(self._preview(run, edits))
        return previewed
