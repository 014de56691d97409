"""Answers "what if" from a run's record."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from labwarden.debug import what_if, what_if_report
from labwarden.debug.fork_options import Edits
from labwarden.debug.preview import OriginalCosts, added
from labwarden.debug.what_if_report import Sweep, WhatIf
from labwarden.errors import BadInput, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.runs import spent_before
from labwarden.runs.access import Access, Named
from labwarden.runs.forks import draft_fork, play
from labwarden.runs.launch import recorded_contract
from labwarden.runs.lifecycle import ask_model
from labwarden.runs.options import Suppositions, listed
from labwarden.runs.sync import block_on
from labwarden.runtime.replay.ancestry import lineage
from labwarden.values.canonical import Json
from labwarden.values.typed import read_like
from labwarden.values.wording import amounts


def _supposed_budget(parent: Journal, given: object) -> tuple[dict[str, float], dict[str, float]]:
    """The campaign's budget as supposed, and what its earlier runs had left of that for this one."""
    limits = added(map(OriginalCosts(parent), parent.results.values())) | parent.contract.get("budget", {})
    budget, family = what_if.read_budget(given, limits), {run.run for run in lineage(parent)}
    rows = spent_before(parent.store, parent.campaign, parent.start["at"])
    earlier = added({unit: amount} for run, unit, amount in rows if run not in family)
    return budget, {unit: amount - earlier.get(unit, 0) for unit, amount in budget.items()}


def suppose(access: Access, run: Named, ask: object, given: Suppositions) -> WhatIf:
    for name in given.keys() - Suppositions.__annotations__.keys():
        hint = "Use `lab.sweep`." if name == "sweep" else suggest(name, Suppositions.__annotations__)
        raise BadInput(f"There is no supposition {name!r}. {hint}")
    access.person("run")
    knobs, contract = given.get("knobs") or {}, given.get("contract")
    edits: Edits = {"input": given.get("input") or None, "knobs": knobs, "results": given.get("results")}
    draft = draft_fork(access, run, {**edits, "contract": contract}, files_as_recorded=True)
    parent, real_contract = draft.parent, draft.contract
    assert parent is not None
    draft.more["mode"] = "live"  # costs are those of real calls; none is made
    if not contract:
        draft.contract = recorded_contract(parent)
    supposed = what_if.Supposition(unavailable=listed(given.get("without")), invalid=listed(given.get("invalid")))
    calls = [*parent.results.values(), *(begun.header for begun in parent.begun.values())]
    used = {call["name"] for call in calls if call["type"] in ("tool", "model")}
    for name in set(supposed.unavailable) - used:
        raise BadInput(f"Run {parent.run} never called {name!r}. {suggest(name, used)}")
    supposed.tainted = what_if.steps_with(parent, supposed.invalid)
    supposed.regate = bool(contract) or any(name.startswith("limit.") for name in knobs)
    words = [f"{name} is unavailable" for name in supposed.unavailable]
    words += [f"{name} is invalid" for name in supposed.invalid]
    for changes in (edits["input"], knobs, edits["results"]):
        words += [f"{name} is {read_like(value, None)!r:.80}" for name, value in (changes or {}).items()]
    words += [f"the contract is {contract}"] if contract else []
    ceilings = {name[7:]: read_like(value, 0.0) for name, value in knobs.items() if name.startswith("budget.")}
    ceilings = (draft.contract.budget if draft.contract and contract else {}) | ceilings
    if (budget := given.get("budget")) is not None or ceilings:
        whole, supposed.budget = _supposed_budget(parent, ceilings if budget is None else budget)
        words += [f"the budget is {amounts(whole)}"]
    if not words:
        raise BadInput("Say what to suppose: --budget, --without, --invalid, --knob, --input, --at or --sweep.")
    make = functools.partial(what_if.Supposing, supposed=supposed)
    answer = block_on(play(access.store, draft, make, lambda s: what_if_report.conclude(s, " and ".join(words))))
    if ask:
        from labwarden.debug.asking import name_of, own_model, reconsider

        if (model := own_model(draft.agent) if ask is True else ask) is None:
            raise BadInput("The workflow's file defines no model. Name one with --model.")
        said = ask_model(access, reconsider, name_of(model), answer._question(), real_contract, parent.campaign)
        answer.model_says, answer.model_run = said
    return answer


def sweep(access: Access, run: Named, name: str, values: Sequence[object], given: Suppositions) -> Sweep:
    if len(values) < 2:
        raise BadInput("A sweep needs two values or more, as in --sweep budget.gpu_hours=0..100.")
    kind, _, part = name.partition(".")

    def answer(value: Json) -> WhatIf:
        supposed = given.copy()
        if kind == "budget":
            supposed["budget"] = {part: value} if part else value
        elif kind == "input" and part:
            supposed["input"] = {**(given.get("input") or {}), part: value}
        else:
            supposed["knobs"] = {**(given.get("knobs") or {}), name: value}
        return suppose(access, run, None, supposed)

    return what_if_report.sweep(name, values, answer)
