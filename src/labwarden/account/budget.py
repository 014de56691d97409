"""What a campaign has spent, against the limit that binds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labwarden.ledger.reading import notes_of, start_of
from labwarden.ledger.store import Store
from labwarden.trust.admission import total
from labwarden.trust.lab_chain import LabChain
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack

Row = dict[str, Any]


def _lowest(*budgets: Mapping[str, float]) -> dict[str, float]:
    return {unit: min(one[unit] for one in budgets if unit in one) for budget in budgets for unit in budget}


def own_budget(store: Store, run: str) -> dict[str, float]:
    """From its form, or from `lw.narrow`. A fork makes its ancestors' notes again."""
    start = start_of(store, run)
    noted = [plain(unpack(note["result"], store.blob)) for note in notes_of(store, run, "narrow")]
    inherited = own_budget(store, start["parent"]["run"]) if "parent" in start else {}
    return _lowest(inherited, *(rules.get("budget", {}) for rules in (start.get("narrow", {}), *noted)))


def _ceilings(chain: LabChain, run: str) -> dict[str, float]:
    """From the knobs named `budget.UNIT`."""
    turned = {record.data["name"]: record.data["value"] for record in chain.about(run) if record.kind == "knob"}
    knobs = start_of(chain.store, run).get("knobs", {}) | turned
    return {name.removeprefix("budget."): plain(to) for name, to in knobs.items() if name.startswith("budget.")}


def _rows(store: Store, campaign: str, run: str | None, limits: Mapping[str, float]) -> dict[str, Row]:
    whose = ("run", run) if run else ("campaign", campaign)
    spent, reserved = (total(store, table, *whose) for table in ("spent", "holds"))
    rows = {}
    for unit in limits if run else {**limits, **spent, **reserved}:
        used = {"spent": spent.get(unit, 0.0), "reserved": reserved.get(unit, 0.0)}
        left = limits[unit] - sum(used.values()) if unit in limits else None
        rows[unit] = {"campaign": campaign, "unit": unit, "limit": limits.get(unit), **used, "left": left}
        rows[unit] |= {"run": run} if run else {}
    return rows


def budget_rows(chain: LabChain, campaign: str, limits: Mapping[str, float], run: str) -> list[Row]:
    """The campaign's, then the run's own wherever that leaves less. If both count the same spend, one will do."""
    rows, more = _rows(chain.store, campaign, None, _lowest(limits, _ceilings(chain, run))), []
    for unit, own in _rows(chain.store, campaign, run, own_budget(chain.store, run)).items():
        shared = rows.get(unit, own)
        if shared is own or shared["left"] is None or own["left"] < shared["left"]:
            if (own["spent"], own["reserved"]) == (shared["spent"], shared["reserved"]):
                rows[unit] = own
            else:
                more.append(own)
    return [*rows.values(), *more]
