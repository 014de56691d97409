"""Puts one question to a model in a run of its own, so that it is budgeted and on record."""

from __future__ import annotations

from labwarden.debug.asking import name_of
from labwarden.errors import Error
from labwarden.ledger.outcomes import error_text
from labwarden.runs.access import Access
from labwarden.runs.launch import AnyAgent, Draft
from labwarden.runs.lifecycle import record_run
from labwarden.runs.sync import block_on
from labwarden.trust.contract import Contract
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain


def ask_model(
    access: Access, agent: AnyAgent, model: object, prompt: str, contract: Contract | None, campaign: str | None
) -> tuple[Json, str]:
    """Gives the answer, and its run."""
    source = {"module": "labwarden.debug.asking", "name": agent.name}
    launch = record_run(access, Draft(agent, source, {"model": name_of(model), "prompt": prompt}, contract, campaign))
    block_on(launch.drive())
    if (status := launch.setup.journal.status)["status"] != "completed":
        raise Error(f"The model gave no answer (run {launch.run_id}): {error_text(status.get('error'))}")
    return plain(launch.setup.journal.unpack(status["result"])), launch.run_id
