"""What a campaign has spent, against the limit that binds."""

from __future__ import annotations

from collections.abc import Mapping

from labwarden.ledger.kinds.lab import KnobRecord
from labwarden.ledger.reading import notes_of, start_of
from labwarden.ledger.store import Store
from labwarden.trust.budget import lowest
from labwarden.trust.facts import Facts
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack


def own_budget(store: Store, run: str) -> dict[str, float]:
    """From its form, or from `lw.narrow`. A fork makes its ancestors' notes again."""
    start = start_of(store, run)
    narrowings: list[Row] = [start.get("narrow", {})]
    narrowings += [plain(unpack(note["result"], store.blob)) for note in notes_of(store, run, "narrow")]
    inherited = own_budget(store, start["parent"]["run"]) if "parent" in start else {}
    return lowest(inherited, *(rules.get("budget", {}) for rules in narrowings))


def _ceilings(chain: LabChain, run: str) -> dict[str, float]:
    """From the knobs named `budget.UNIT`."""
    turned = {knob["name"]: knob["value"] for knob in chain.of_kind(KnobRecord, run)}
    knobs = start_of(chain.store, run).get("knobs", {}) | turned
    return {name.removeprefix("budget."): plain(to) for name, to in knobs.items() if name.startswith("budget.")}


def _rows(store: Store, campaign: str, run: str | None, limits: Mapping[str, float]) -> dict[str, Row]:
    purse, rows = Facts(store).purse(*(("run", run) if run else ("campaign", campaign)), limits), {}
    for unit in limits if run else {**limits, **purse.spent, **purse.reserved}:
        used = {"spent": purse.spent.get(unit, 0.0), "reserved": purse.reserved.get(unit, 0.0)}
        about = {"campaign": campaign, **({"run": run} if run else {}), "unit": unit}
        rows[unit] = {**about, "limit": limits.get(unit), **used, "left": purse.left.get(unit)}
    return rows


def budget_rows(chain: LabChain, campaign: str, limits: Mapping[str, float], run: str) -> list[Row]:
    """The campaign's, then the run's own wherever that leaves less. If both count the same spend, one will do."""
    rows, more = _rows(chain.store, campaign, None, lowest(limits, _ceilings(chain, run))), []
    for unit, own in _rows(chain.store, campaign, run, own_budget(chain.store, run)).items():
        shared = rows.get(unit, own)
        if shared is own or shared["left"] is None or own["left"] < shared["left"]:
            if (own["spent"], own["reserved"]) == (shared["spent"], shared["reserved"]):
                rows[unit] = own
            else:
                more.append(own)
    return [*rows.values(), *more]
