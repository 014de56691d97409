"""`Lab` methods for working with the science team: the board, forms, plans, nudges and preferences."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack, cast

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase, PathLike, read_contract
from labwarden.lab.run import Run
from labwarden.lab.running import RunOptions
from labwarden.ledger.index import ENDED

if TYPE_CHECKING:
    from labwarden.lab.lab import Lab
    from labwarden.runtime.agents import Agent
    from labwarden.team.nudges import Vocabulary
    from labwarden.team.plans import Plan

Row = dict[str, Any]


class Teamwork(LabBase):
    """A bad form, plan, nudge or card raises `BadInput`, whose `fields` has a message for each field."""

    # The triage board.

    def board(self, board: str | None = None, *, everything: bool = False) -> list[Row]:
        """Open cards, in the order that the planner takes them. With `everything`, also dismissed and done ones."""
        from labwarden.team.board import cards

        listed = cards(self._chain(), board) if self.exists else []
        return [card.model_dump() for card in listed if everything or card.state == "open"]

    def post_card(self, title: str, **fields: Any) -> Row:
        """`fields` are `board`, `args`, `tags`, `why` and `score`."""
        from labwarden.team.board import Posting, add
        from labwarden.team.validation import read

        posting = read(Posting, {"title": title, **fields}, "The card")
        person = self._person("steer", create=True)
        return add(self._chain(), person.signature(), dict(posting)).model_dump()

    def _triage(self, card: str, **changes: Any) -> Row:
        from labwarden.team.board import change

        return change(self._chain(), self._person("steer").signature(), card, changes).model_dump()

    def rank_card(self, card: str, rank: int) -> Row:
        """`card` is an id or a title, and 1 is first. Ranking a dismissed card opens it again."""
        return self._triage(card, rank=rank, state="open")

    def assign_card(self, card: str, to: str | None) -> Row:
        """The planner takes a card assigned to `planner` next, and leaves one assigned to anyone else."""
        return self._triage(card, assignee=to)

    def dismiss_card(self, card: str, reason: str | None = None) -> Row:
        return self._triage(card, state="dismissed", note=reason)

    # Forms.

    def add_form(self, name: str, agent: Agent[..., Any] | str) -> Row:
        """Offer an agent's form under a name. Its runs are held to this lab's contract."""
        from labwarden.lab.launching import fit_contract
        from labwarden.runtime import loading
        from labwarden.team.forms import form_of

        if not name.isprintable() or not name.strip() or set(name) & set(":/"):
            raise BadInput(f"{name!r} is not a name for a form. Use printable text with no : or /.")
        found = loading.load_agent(agent) if isinstance(agent, str) else agent
        fit_contract(read_contract(self.contract), found)
        source = loading.locate(found, agent if isinstance(agent, str) else None)
        form = {"name": name, "source": source, "schema": form_of(found)[1].model_json_schema()}
        contract = dict(self.contract) if isinstance(self.contract, Mapping) else self.contract
        person = self._person("admin", create=True)
        order = list(form["schema"]["properties"])  # type: ignore[index]
        self.store.tell("form", {**form, "order": order, "contract": contract, **person.signature()})
        return self._form(name)

    def remove_form(self, name: str) -> None:
        self.store.tell("form", {"name": self._form(name)["name"], **self._person("admin").signature()})

    def forms(self) -> list[Row]:
        """Each form's `name`, its JSON `schema`, the `order` of its fields, its agent's `source` and its `contract`."""
        latest = {record.data["name"]: record.data for record in self._chain().of_kind("form")} if self.exists else {}
        shown = ("name", "schema", "order", "source", "contract")
        return [{key: form[key] for key in shown} for form in latest.values() if "schema" in form]

    def _form(self, name: str) -> Row:
        forms = {form["name"]: form for form in self.forms()}
        if name not in forms:
            raise BadInput(f"There is no form {name!r}. {suggest(name, forms)}")
        return forms[name]

    def submit_form(
        self,
        form: Agent[..., Any] | str,
        values: Mapping[str, Any] | PathLike,
        *,
        start: bool = True,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Run a named form's agent, or any agent that takes a form, narrowed by these values or this file of them.

        With `start=False` the run is only checked and recorded, for `resume` or a worker.
        """
        from labwarden.runtime.loading import find_agent
        from labwarden.team.forms import form_of
        from labwarden.team.validation import read

        lab = cast("Lab", copy.copy(self))
        if isinstance(form, str):
            offered = self._form(form)
            form, lab.contract = find_agent(offered["source"]), offered["contract"] or self.contract
        argument, kind = form_of(form)
        filled = read(kind, values, "The form")
        if options.get("narrow"):
            raise BadInput("A form narrows its own run. Put further rules in its `narrowing`.")
        options["narrow"] = filled.narrowing()
        return (lab.run if start else lab.detach)(form, {argument: filled}, **options)

    # Plans and nudges.

    def plans(self, run: str | Run) -> list[Row]:
        """Each version: `name`, `version`, `by`, `why`, `plan`, `grounding`, `critique`, `approved` and `diff`."""
        from labwarden.team.plans import versions_in

        return versions_in(self._journal(run))

    def plan_diff(self, run: str | Run, old: int, new: int, name: str | None = None) -> list[str]:
        """Between two versions of a plan: by default, the run's first plan."""
        from labwarden.team.plans import Plan, diff

        listed = self.plans(run)
        name = name or next((entry["name"] for entry in listed), None)
        versions = {entry["version"]: entry["plan"] for entry in listed if entry["name"] == name}
        for version in {old, new} - versions.keys():
            known = ", ".join(f"{entry['name']} v{entry['version']}" for entry in listed) or "none"
            raise BadInput(f"The run has no version {version} of that plan. It has: {known}.")
        return diff(Plan.model_validate(versions[old]), Plan.model_validate(versions[new]))

    def critique(self, plan: Plan | Mapping[str, Any] | PathLike, workflow: str) -> Row:
        """The Critic's findings on your own plan, against the tools in a file and this lab's contract. Nothing runs."""
        from labwarden.runtime.loading import load_module
        from labwarden.runtime.tools import Tool
        from labwarden.team.plans import Plan
        from labwarden.team.roles.critic import examine
        from labwarden.team.validation import read
        from labwarden.trust.gate import Gate

        checked, gate = read(Plan, plan, "The plan"), Gate(read_contract(self.contract))
        tools = [value for value in vars(load_module(workflow)).values() if issubclass(type(value), Tool)]
        return examine(checked, tools, gate, gate.budget).model_dump()

    def _vocabulary(self, run: str | Run) -> Vocabulary | None:
        from labwarden.team.nudges import Vocabulary
        from labwarden.team.plans import notes_of

        studies = notes_of(self._journal(run), "study")
        return Vocabulary(**studies[-1]) if studies else None

    def nudges(self, run: str | Run) -> Row:
        """The nudges `sent` to a run, their JSON `schema`, and its `vocabulary`: None if the run takes none."""
        from labwarden.ledger.records import timestamp
        from labwarden.team.nudges import Nudge

        records = [record.data for record in self._chain().about(self._run_id(run)) if record.kind == "nudge"]
        sent = [{"by": data["by"], "timestamp": timestamp(data["at"]), "nudge": data["nudge"]} for data in records]
        vocabulary = self._vocabulary(run)
        return {"sent": sent, "schema": Nudge.model_json_schema(), "vocabulary": vocabulary and dict(vocabulary)}

    def nudge(self, run: str | Run, nudge: Mapping[str, Any] | str) -> list[str]:
        """Steer a study with a `team.Nudge`'s fields, or in words if it has a model. Gives the nudge restated."""
        from labwarden.team.nudges import Nudge
        from labwarden.team.validation import read

        found, person = Run(self.store, self._run_id(run)), self._person("steer")
        typed = None if isinstance(nudge, str) else read(Nudge, nudge, "The nudge")
        if found.status in ENDED:
            raise BadInput(f"Run {found.id} has {found.status}, so it cannot be steered.")
        if (vocabulary := self._vocabulary(found)) is None:
            raise BadInput(f"Run {found.id} has begun no `Study.search`, so nothing in it would hear a nudge.")
        restated = typed.restated() if typed else str(nudge).strip().splitlines()
        if not restated:
            raise BadInput(f"The nudge says nothing. Give any of: {', '.join(Nudge.model_fields)}.")
        if typed:
            vocabulary.check(typed)
        elif not vocabulary.takes_words:
            raise BadInput(f"This study has no model to read words. Give any of: {', '.join(Nudge.model_fields)}.")
        body = typed.model_dump(exclude_none=True) if typed else nudge
        self.store.tell("nudge", {"run": found.id, "nudge": body, **person.signature()})
        return restated

    # Corrections and preferences.

    def preferences(self, *, everything: bool = False) -> list[Row]:
        """Corrections and preferences, proposed and accepted. With `everything`, also removed ones."""
        from labwarden.team.lessons import lessons

        listed = lessons(self._chain()) if self.exists else []
        return [lesson.to_json() for lesson in listed if everything or lesson.state != "removed"]

    def _teach(self, state: str, tool: str, when: Row, changes: Row, reason: str | None) -> Row:
        from labwarden.team.lessons import find, lesson_id
        from labwarden.values.encoding import encode

        lesson = {"state": state, "tool": tool, "when": encode(when), "set": encode(changes), "reason": reason}
        self.store.tell("lesson", {**lesson, **self._person("approve").signature()})
        return find(self._chain(), lesson_id(tool, when, list(changes))).to_json()

    def correct(
        self, tool: str, set: Mapping[str, Any], when: Mapping[str, Any] | None = None, reason: str | None = None
    ) -> Row:
        """From now on, plans give `tool` these arguments wherever it has the arguments `when`."""
        from labwarden.team.lessons import check_fits

        check_fits(self._chain(), tool, set, when or {})
        return self._teach("accepted", tool, dict(when or {}), dict(set), reason)

    def accept_preference(self, preference: str, version: int | None = None) -> Row:
        """Let later runs use it. Give the `version` that you saw, to be refused if it has changed."""
        from labwarden.team.lessons import find

        lesson = find(self._chain(), preference)
        if version not in (None, lesson.version):
            raise BadInput(f"It is now version {lesson.version} ({lesson.text}). Look again before you accept it.")
        return self._teach("accepted", lesson.tool, lesson.when, lesson.set, None)

    def remove_preference(self, preference: str, reason: str | None = None) -> Row:
        from labwarden.team.lessons import find

        lesson = find(self._chain(), preference)
        return self._teach("removed", lesson.tool, lesson.when, lesson.set, reason)

    def freeze_learning(self, campaign: str, frozen: bool = True) -> None:
        """A frozen campaign keeps the corrections and preferences that it has now, and its edits teach nothing."""
        if not campaign.strip():
            raise BadInput("Name the campaign.")
        person = self._person("approve", create=True)
        self.store.tell("learning", {"campaign": campaign, "frozen": frozen, **person.signature()})

    def frozen_campaigns(self) -> list[str]:
        from labwarden.team.lessons import frozen_campaigns

        return frozen_campaigns(self._chain()) if self.exists else []

    # The Archivist.

    def recall(self, question: str, limit: int = 10) -> list[Row]:
        """What happened, when and why: the recorded calls and corrections that best match, across runs."""
        from labwarden.team.roles.archivist import search_record

        return [fact.model_dump() for fact in search_record(self._chain(), question, limit)] if self.exists else []
