"""`Lab` methods that answer "what if" from a run's record."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from labwarden.errors import BadInput, Error, suggest
from labwarden.lab.base import ContractSource
from labwarden.lab.forks import Forking
from labwarden.lab.run import Run
from labwarden.ledger.outcomes import error_text
from labwarden.ledger.runs import spent_before
from labwarden.values.typed import read_like

if TYPE_CHECKING:
    from labwarden.debug.what_if_report import Sweep, WhatIf
    from labwarden.define.agents import Agent
    from labwarden.ledger.journal import Journal
    from labwarden.trust.contract import Contract

_AS_IN_A_FORK = ("input", "knobs", "results", "contract")


class Suppositions(TypedDict, total=False):
    #: A share of the budget, such as 0.5 or "50%", or amounts by unit.
    budget: float | str | Mapping[str, float] | None
    #: Tools that are unavailable.
    without: Sequence[str] | None
    #: Data sets that are invalid: a source's URI, a file, a name in a call's arguments, or a call's path.
    invalid: Sequence[str] | None
    #: As in a fork.
    input: Mapping[str, Any] | None
    knobs: Mapping[str, Any] | None
    results: Mapping[str, Any] | None
    contract: ContractSource | None


def listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


class Supposing(Forking):
    def _ask_model(
        self, agent: Agent[..., Any], model: Any, prompt: str, contract: Contract | None, campaign: str | None
    ) -> Run:
        from labwarden.debug.asking import name_of
        from labwarden.runs.launch import Draft, Launch
        from labwarden.runs.sync import block_on

        source = {"module": "labwarden.debug.asking", "name": agent.name}
        draft = Draft(agent, source, {"model": name_of(model), "prompt": prompt}, contract, campaign)
        person = self._person("run", create=True)
        launch = Launch.create(self._chain(), draft, person.signature())
        block_on(launch.drive())
        if (status := launch.setup.journal.status)["status"] != "completed":
            raise Error(f"The model gave no answer (run {launch.run_id}): {error_text(status.get('error'))}")
        return Run(self._store, launch.run_id)

    def _supposed_budget(self, parent: Journal, given: Any) -> tuple[dict[str, float], dict[str, float]]:
        """The campaign's budget as supposed, and what its earlier runs had left of that for this one."""
        from labwarden.debug.preview import OriginalCosts, added
        from labwarden.debug.what_if import read_budget
        from labwarden.runtime.replay.reuse_rules import lineage

        limits = added(map(OriginalCosts(parent), parent.results.values())) | parent.contract.get("budget", {})
        budget, family = read_budget(given, limits), {run.run for run in lineage(parent)}
        rows = spent_before(self._store, parent.campaign, parent.start["at"])
        earlier = added({unit: amount} for run, unit, amount in rows if run not in family)
        return budget, {unit: amount - earlier.get(unit, 0) for unit, amount in budget.items()}

    def what_if(self, run: str | Run, *, ask: Any = None, **given: Unpack[Suppositions]) -> WhatIf:
        """Run the agent on its record under a supposition. No tool is executed, and nothing is stored.

        `ask` is a model, or True for the workflow's own. It is given the recorded reasons, in a run of its own.
        """
        from labwarden.debug import what_if, what_if_report
        from labwarden.runs.launch import recorded_contract
        from labwarden.runs.sync import block_on

        for name in given.keys() - Suppositions.__annotations__.keys():
            hint = "Use `lab.sweep`." if name == "sweep" else suggest(name, Suppositions.__annotations__)
            raise BadInput(f"There is no supposition {name!r}. {hint}")
        self._person("run")
        edits: Any = {name: value for name, value in given.items() if name in _AS_IN_A_FORK and value}
        draft = self._draft_fork(run, edits, files_as_recorded=True)
        parent, real_contract = draft.parent, draft.contract
        assert parent is not None
        draft.more["mode"] = "live"  # costs are those of real calls; none is made
        if not given.get("contract"):
            draft.contract = recorded_contract(parent)
        supposed = what_if.Supposition(unavailable=listed(given.get("without")), invalid=listed(given.get("invalid")))
        calls = [*parent.results.values(), *(begun.header for begun in parent.begun.values())]
        used = {call["name"] for call in calls if call["type"] in ("tool", "model")}
        for name in set(supposed.unavailable) - used:
            raise BadInput(f"Run {parent.run} never called {name!r}. {suggest(name, used)}")
        supposed.tainted = what_if.steps_with(parent, supposed.invalid)
        supposed.regate = "contract" in edits or any(name.startswith("limit.") for name in edits.get("knobs", ()))
        words = [f"{name} is unavailable" for name in supposed.unavailable]
        words += [f"{name} is invalid" for name in supposed.invalid]
        words += [
            f"{k} is {read_like(v, None)!r:.80}" for part in _AS_IN_A_FORK[:3] for k, v in edits.get(part, {}).items()
        ]
        words += [f"the contract is {edits['contract']}"] if "contract" in edits else []
        ceilings = {k[7:]: read_like(v, 0.0) for k, v in edits.get("knobs", {}).items() if k.startswith("budget.")}
        ceilings = (draft.contract.budget if draft.contract and "contract" in edits else {}) | ceilings
        if (budget := given.get("budget")) is not None or ceilings:
            whole, supposed.budget = self._supposed_budget(parent, ceilings if budget is None else budget)
            words += [f"the budget is {', '.join(f'{amount:g} {unit}' for unit, amount in whole.items())}"]
        if not words:
            raise BadInput("Say what to suppose: --budget, --without, --invalid, --knob, --input, --at or --sweep.")
        make = functools.partial(what_if.Supposing, supposed=supposed)
        answer: WhatIf = block_on(self._play(draft, make, lambda s: what_if_report.conclude(s, " and ".join(words))))
        if ask:
            from labwarden.debug import asking

            if (model := asking.own_model(draft.agent) if ask is True else ask) is None:
                raise BadInput("The workflow's file defines no model. Name one with --model.")
            asked = self._ask_model(asking.reconsider, model, answer._question(), real_contract, parent.campaign)
            answer.model_says, answer.model_run = asked.result, asked.id
        return answer

    def sweep(self, run: str | Run, name: str, values: Sequence[Any], **given: Unpack[Suppositions]) -> Sweep:
        """`what_if` for each value of `budget`, `budget.UNIT`, `input.ARGUMENT` or a knob, and where it flips."""
        from labwarden.debug.what_if_report import sweep

        if len(values) < 2:
            raise BadInput("A sweep needs two values or more, as in --sweep budget.gpu_hours=0..100.")
        kind, _, part = name.partition(".")

        def answer(value: Any) -> WhatIf:
            supposed = given.copy()
            if kind == "budget":
                supposed["budget"] = {part: value} if part else value
            elif kind == "input" and part:
                supposed["input"] = {**(given.get("input") or {}), part: value}
            else:
                supposed["knobs"] = {**(given.get("knobs") or {}), name: value}
            return self.what_if(run, **supposed)

        return sweep(name, values, answer)
