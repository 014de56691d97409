"""What a study may take next: its own candidates and its board's, as the lab's preferences would have them run."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from labwarden.define.tools import Tool
from labwarden.errors import BadInput
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.revisions import revision
from labwarden.team import adjusting
from labwarden.team.board import NOT_TAKEN, Board, Card
from labwarden.team.nudges import Schedule
from labwarden.team.plans import Step
from labwarden.team.recording import fingerprint
from labwarden.team.roles.planner import step_for
from labwarden.team.space import Args, Candidate, Observation

if TYPE_CHECKING:
    from labwarden.team.study import Study


class Drawing:
    def __init__(self, study: Study, board: str | None) -> None:
        self._study, self.board = study, Board(board) if board else None
        self._cards: list[Card] = []
        self._posted: dict[str, Card] = {}
        self._said: set[str] = set()
        #: By candidate, what came of it. The result may bear another name, which says what ran.
        self.taken: dict[str, Observation] = {}
        #: By candidate, the step that preferences make of it, where they change it.
        self.preferred: dict[str, Step] = {}

    async def refresh(self) -> list[str]:
        """Read the board and the preferences. Gives the names of the candidates to take first."""
        self._cards = await self.board.cards() if self.board else []
        mine = [card for card in self._cards if card._is_for_planner]
        unfit = {card.title: why for card in mine if (why := self._admit(card))}
        first = [card.title for card in mine if card.rank or card.assignee]
        if revision() == 1:
            known = {one.name for one in self._study.candidates}
            for card in (card for card in mine if card.args is not None and card.title not in known):
                self._say_once(card, unfit[card.title])
            return first
        await self._read_preferences()
        first = [title for title in first if title not in unfit]
        allowed = {one.name for one in self.allowed(self._study.schedule, first)}
        for card in mine:
            await self._answer(card, unfit.get(card.title), allowed)
        return first

    def _admit(self, card: Card) -> str | None:
        """Add a card's candidate to the study's, or say why it has none."""
        study = self._study
        known = next((one for one in study.candidates if one.name == card.title), None)
        if card.args is None:
            is_asked_for = known is None and (card.rank or card.assignee)
            return "No candidate has this name. Post it again with its arguments." if is_asked_for else None
        try:
            posted = study._in_tool_units(Candidate(name=card.title, args=card.args, tags=card.tags))
        except BadInput as error:
            return f"{error} Post it again with other arguments."
        if known is not None and card.title not in self._posted:
            same = all(known.args.get(name, value) == value for name, value in posted.args.items())
            return None if same else f"The study's own candidate of this name has {known.args}. Use another title."
        if revision() > 1:
            posted.tags = self._tags(posted.args, card.tags)
        self._posted[card.title] = card
        if known is None:
            study.candidates.append(posted)
        else:
            known.args, known.tags = posted.args, posted.tags
        return None

    async def _answer(self, card: Card, unfit: str | None, allowed: set[str]) -> None:
        """A card that the planner will not take says so, and why."""
        assert self.board is not None
        study = self._study
        candidate = next((one for one in study.candidates if one.name == card.title), None)
        if not unfit and (seen := self._results().get(card.title)):
            await self.board.finish(card, study._outcome_text(seen))
            return
        if not unfit and candidate and card.title not in allowed:
            unfit = self._exclusion(candidate, study.schedule) or "A preference makes it the same as another candidate."
        if (note := unfit and NOT_TAKEN + unfit) != (card.note if card._is_left else None):
            await self.board._change(card, note=note)
        if unfit:
            self._say_once(card, unfit)

    def _say_once(self, card: Card, why: str) -> None:
        if (said := f"The card {card.title!r} is not taken. {why}") not in self._said:
            self._said.add(said)
            reason(said)

    async def finish(self, name: str, result: Observation) -> None:
        self.taken[name] = result
        for card in (card for card in self._cards if card.title == name and card._is_for_planner):
            assert self.board is not None
            await self.board.finish(card, self._study._outcome_text(result))

    def _results(self) -> dict[str, Observation]:
        return {one.name: one for one in self._study.observations} | self.taken

    @cached_property
    def _telling(self) -> dict[str, list[str]]:
        """By tag, the features that are not zero for just the study's own candidates with that tag."""
        own = [one for one in self._study.candidates if one.name not in self._posted]
        having: dict[str, set[int]] = {}
        tagged: dict[str, set[int]] = {}
        for number, one in enumerate(own):
            for name in (name for name, value in self._study._features(one.args).items() if value):
                having.setdefault(name, set()).add(number)
            for tag in one.tags:
                tagged.setdefault(tag, set()).add(number)
        return {
            tag: [name for name, those in having.items() if those == members and len(members) < len(own)]
            for tag, members in tagged.items()
        }

    def _shown_by(self, args: Args) -> list[str]:
        features = self._study._features(args)
        return [tag for tag, names in self._telling.items() if any(features.get(name) for name in names)]

    def _tags(self, args: Args, given: Sequence[str]) -> list[str]:
        """With those that the arguments show, so that a card cannot pass an exclusion by leaving a tag out."""
        twins = (one for one in self._study.candidates if one.args == args and one.name not in self._posted)
        return list(dict.fromkeys([*given, *self._shown_by(args), *(tag for one in twins for tag in one.tags)]))

    def _exclusion(self, candidate: Candidate, schedule: Schedule | None) -> str | None:
        excluded, card = schedule.exclude if schedule else [], self._posted.get(candidate.name)
        if hit := [tag for tag in excluded if tag in self.as_run(candidate).tags]:
            return f"The schedule excludes {', '.join(hit)}."
        if card and not card.tags and revision() > 1 and (unknown := [t for t in excluded if not self._telling.get(t)]):
            return f"The schedule excludes {', '.join(unknown)}, and this card has no tags. Post it again with them."
        return None

    async def _read_preferences(self) -> None:
        study, rules = self._study, await adjusting.recall()
        self.preferred = {}
        if isinstance(tool := study._tool, Tool) and any(rule.tool == tool.name for rule in rules):
            for one in study.candidates:
                if (step := adjusting.apply_to(rules, tool, step_for(study.goal, one))[0]).args != one.args:
                    self.preferred[one.name] = step

    def as_run(self, candidate: Candidate) -> Candidate:
        if (step := self.preferred.get(candidate.name)) is None:
            return candidate
        kept = [tag for tag in candidate.tags if not self._telling.get(tag)]
        return Candidate(name=candidate.name, args=step.args, tags=[*kept, *self._shown_by(step.args)])

    def permitted(self, schedule: Schedule | None) -> list[Candidate]:
        """Without those that the schedule excludes, or that the board has dismissed or given to someone else."""
        withheld = {card.title for card in self._cards if card.state != "done" and not card._is_for_planner}
        return [c for c in self._study.candidates if c.name not in withheld and not self._exclusion(c, schedule)]

    def allowed(self, schedule: Schedule | None, first: Sequence[str] = ()) -> list[Candidate]:
        """The permitted ones that are untried. Of several that preferences make into one call, only one."""
        results, permitted = self._results(), self.permitted(schedule)
        pool = [one for one in permitted if one.name not in results]
        if not self.preferred:
            return pool
        names = {one.name for one in permitted}
        barred = [one for one in self._study.candidates if one.name not in names and one.name not in self.preferred]
        asked = {one.name: one.args for one in self._study.candidates}
        made = [(seen.args, asked.get(name, seen.args)) for name, seen in results.items()]
        in_turn = sorted(pool, key=lambda one: (one.name not in first, one.name in self.preferred))
        makers: dict[str, Args] = {}  # by call, the arguments as asked: replicates share them, and are all kept
        for call, args in [*made, *((self.as_run(one).args, one.args) for one in (*barred, *in_turn))]:
            makers.setdefault(fingerprint(call), args)
        return [one for one in pool if makers[fingerprint(self.as_run(one).args)] == one.args]
