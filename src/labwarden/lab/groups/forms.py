"""`lab.forms`: task forms, which start a run within the limits that they name."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Unpack

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group
from labwarden.lab.run import Run
from labwarden.lab.runs import Runs
from labwarden.ledger.kinds.lab import FormRecord
from labwarden.runs.options import PathLike, RunOptions
from labwarden.trust.contract_source import ContractSource, read_contract
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.define.agents import Agent


def _held_to(contract: ContractSource | None) -> str:
    if contract is None:
        return (
            "No contract: only the form's own limits hold, and each call that changes the world needs one approval. "
            "Add the form again with a contract to hold it to your lab's rules."
        )
    named = "that it was added with" if isinstance(contract, Mapping) else os.path.basename(contract)
    return f"The form narrows the contract {named} for its run, and can never widen it."


class Forms(Group):
    _lab: Runs

    def add(self, name: str, agent: Agent[..., object] | str) -> Row:
        """Offer an agent's form under a name. Its runs are held to this lab's contract."""
        from labwarden.define import loading
        from labwarden.runs.launch import fit_contract
        from labwarden.team.forms import form_of

        if not name.isprintable() or not name.strip() or set(name) & set(":/"):
            raise BadInput(f"{name!r} is not a name for a form. Use printable text with no : or /.")
        found = loading.load_agent(agent) if isinstance(agent, str) else agent
        fit_contract(read_contract(self._access.contract), found)
        source = loading.locate(found, agent if isinstance(agent, str) else None)
        schema = form_of(found)[1].model_json_schema()
        contract = dict(self._access.contract) if isinstance(self._access.contract, Mapping) else self._access.contract
        form: FormRecord = {"kind": "form", "name": name, "source": source, "schema": schema}
        by = self._access.person("admin", create=True).signature()
        self._access.store.tell({**form, "order": [*schema["properties"]], "contract": contract, **by})
        return self._form(name)

    def remove(self, name: str) -> Row:
        """Gives the form as it was."""
        form = self._form(name)
        self._access.store.tell({"kind": "form", "name": name, **self._access.person("admin").signature()})
        return form

    def _form(self, name: str) -> Row:
        forms = {form["name"]: form for form in self.list()}
        if name not in forms:
            raise BadInput(f"There is no form {name!r}. {suggest(name, forms)}")
        return forms[name]

    def submit(
        self, form: Agent[..., object] | str, values: Mapping[str, object] | PathLike, **options: Unpack[RunOptions]
    ) -> Run:
        """Run a named form's agent, or any agent that takes a form, narrowed by these values or this file of them."""
        from labwarden.define.loading import find_agent
        from labwarden.team.forms import check_recipients, form_of
        from labwarden.team.validation import read

        lab = copy.copy(self._lab)
        if isinstance(form, str):
            offered = self._form(form)
            form, lab.contract = find_agent(offered["source"]), offered["contract"] or self._access.contract
        argument, kind = form_of(form)
        filled = read(kind, values, "The form")
        if options.get("narrow"):
            raise BadInput("A form narrows its own run. Put further rules in its `narrowing`.")
        options["narrow"] = filled.narrowing()
        check_recipients(filled, read_contract(lab.contract))
        return lab.run(form, {argument: filled}, **options)

    def list(self) -> list[Row]:
        """Each form's `name`, its JSON `schema`, the `order` of its fields, its agent's `source` and its `contract`.

        `held_to` says in words which contract a run submitted here would have.
        """
        latest = {form["name"]: form for form in self._access.told(FormRecord)}
        shown = ("name", "schema", "order", "source", "contract")
        forms: list[Row] = [{key: form.get(key) for key in shown} for form in latest.values() if "schema" in form]
        return [{**form, "held_to": _held_to(form["contract"] or self._access.contract)} for form in forms]
