"""What can be told about each step from its own run alone. Nothing here names an agent or a data set."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labwarden.locate.windows import Integers, lead_agent
from labwarden.traces import Step

Mask = NDArray[np.bool_]
Signals = dict[str, NDArray[Any]]

_CUES = {
    "guess": "assume assuming assumed assumption hypothetical simulate simulated placeholder synthetic "
    "mock dummy suppose pretend approximately",
    "trouble": "unable cannot unfortunately failed failure unavailable inaccessible apologies apologize "
    "sorry incorrect mistake wrong denied",
    "stuck": "stalled stuck replanning",
    "assent": "thank thanks agree great confirmed verified terminate",
}
_CUE_BIT = {word.encode(): 1 << bit for bit, words in enumerate(_CUES.values()) for word in words.split()}
_CUE_WORDS = frozenset(_CUE_BIT)
_WORD_BYTES = bytes(ord(c.lower()) if c.isalnum() and c.isascii() else 32 for c in map(chr, range(256)))
_LONGEST_TEXT = 6000
_KINDS = {"prompt": 0, "observation": 1, "message": 2, "call": 3, "agent": 4}
_PLAN, _INSTRUCTION, _VERIFIES, _READS, _CHANGES = range(1, 6)
_READING_VERB = re.compile(
    r"get|find|list|search|read|open|look|view|show|fetch|query|check|calc|think|explor|report|verif", re.I
)


@lru_cache(maxsize=4096)
def _purpose(action: str) -> int:
    return {"plan": _PLAN, "instruction": _INSTRUCTION, "verification": _VERIFIES}.get(action) or (
        _READS if _READING_VERB.match(action) else _CHANGES
    )


def _words(text: str) -> list[bytes]:
    return text[:_LONGEST_TEXT].encode(errors="replace").translate(_WORD_BYTES).split()


def _facts(steps: Sequence[Step], question: str, facts: list[int]) -> None:
    """Appends ten numbers a step. This loop is the only work done in Python for each step."""
    lead = lead_agent(steps)
    turns: dict[str, int] = {}
    said: set[str] = set()
    last_worked = {step.action: at for at, step in enumerate(steps) if not step.error}
    ending = [step.content for step in steps[-4:] if step.kind == "message" and len(step.content) > 20][-2:]
    unsourced = {word for text in ending for word in _words(text) if word.isdigit() and len(word) > 1}
    unsourced.difference_update(_words(question))
    for at, step in enumerate(steps):
        text = step.content
        turn = turns[step.agent] = turns.get(step.agent, -1) + 1
        cues = introduced = numbers = 0
        if text:
            words = _words(text)
            if step.kind == "message":
                numbers = sum(map(bytes.isdigit, words[:500]))
            for word in _CUE_WORDS.intersection(words):
                cues |= _CUE_BIT[word]
            if unsourced and not unsourced.isdisjoint(words):
                introduced = len(unsourced)
                unsourced.difference_update(words)
                introduced -= len(unsourced)
            cues |= ("```" in text) << 8 | (text[:200] in said) << 9
            said.add(text[:200])
        error = 0 if not step.error else 1 if last_worked.get(step.action, -1) > at else 2
        facts += (
            _KINDS[step.kind],
            _purpose(step.action),
            step.agent == lead,
            turn,
            len(text),
            cues,
            error,
            introduced,
            numbers,
            at,
        )


class _Runs:
    """Array helpers that never look across the edge of a run."""

    def __init__(self, lengths: Integers, position: Integers) -> None:
        self.run = np.repeat(np.arange(len(lengths)), lengths)
        self.position, self.length = position, lengths[self.run]
        self.start = np.arange(len(position)) - position

    def so_far(self, flags: Mask) -> Integers:
        """How many earlier steps of the run have the flag."""
        earlier: Integers = np.cumsum(flags) - flags
        earlier -= earlier[self.start]
        return earlier

    def total(self, values: NDArray[np.generic]) -> NDArray[np.float64]:
        return np.bincount(self.run, values.astype(float))[self.run].astype(float)

    def first(self, flags: Mask) -> Mask:
        return flags & np.equal(self.so_far(flags), 0)

    def last(self, flags: Mask) -> Mask:
        return flags & np.equal(self.so_far(flags), self.total(flags) - 1)

    def next(self, flags: Mask) -> Mask:
        return np.roll(flags, -1) & (self.position < self.length - 1)

    def previous(self, flags: Mask) -> Mask:
        return np.roll(flags, 1) & (self.position > 0)


def signals_of(runs: Sequence[tuple[Sequence[Step], str]]) -> Signals:
    """Each signal for every step of the runs in turn. A run is its steps and its question."""
    facts: list[int] = []
    for steps, question in runs:
        _facts(steps, question, facts)
    kind, purpose, lead, turn, size, cues, error, introduced, numbers, position = (
        np.array(facts, np.int64).reshape(-1, 10).T.copy()
    )
    each = _Runs(np.array([len(steps) for steps, _ in runs], np.int64), position)
    guess, trouble, stuck, assent, code, repeat = ((cues >> bit) & 1 > 0 for bit in (0, 1, 2, 3, 8, 9))
    observation, message, call, acts = kind == 1, kind == 2, kind == 3, kind >= 2
    is_lead = lead > 0
    opening = each.first(acts) & ~call
    directed = each.total(is_lead) > 0.6 * each.length  # a lead who speaks this much directs the others
    worker = acts & ~is_lead
    code &= message & ~opening
    raised = acts & ((error > 0) | each.next(observation & (error > 0)))
    changes = call & (purpose == _CHANGES)
    claim = message & ~opening & ~code & (purpose > _INSTRUCTION) & (size > 200) & (each.total(call) == 0)
    acted = each.so_far(acts)
    return {
        "prompt": kind == 0,
        "observation": observation,
        "opening": opening,
        "position": position / each.length,
        "steps_before": np.log1p(acted),
        "last_step": position == each.length - 1,
        "first_turn": acts & (turn == 0) & ~opening,
        "turns_before": np.log1p(turn),
        "directed_worker": worker & directed,
        "directed_first_turn": worker & directed & (turn == 0),
        "plan": purpose == _PLAN,
        "instruction": acts & (purpose == _INSTRUCTION),
        "length": np.log1p(np.minimum(size, 3000)) / 4 * message,
        "numbers": np.log1p(np.minimum(numbers, 40)) / 3 * ~opening,
        "verifies": purpose == _VERIFIES,
        "after_output": message & each.previous(observation),
        "code": code,
        "first_code": each.first(code),
        "first_claim": each.first(claim),
        "raised": raised,
        "first_raised": each.first(raised),
        "last_raised": each.last(raised),
        "never_recovered": each.first(call & (error == 2)),
        "before_failing_call": acts & each.next(each.first(call & (error == 2))),
        "after_error": each.previous(error > 0) & acts,
        "errors_before": np.minimum(each.so_far(raised), 3) / 2,
        "empty_output": code & each.next(observation & (size < 70)),
        "guess": guess & acts & ~opening,
        "first_guess": each.first(guess & acts & ~opening),
        "trouble": trouble & acts & ~opening,
        "trouble_next": each.next(trouble & acts) & ~trouble,
        "troubles_before": np.minimum(each.so_far(trouble & acts & ~opening), 3) / 2,
        "first_stuck": each.first(stuck & acts & (size < 1500)),
        "assent": assent & acts & ~opening,
        "assent_next": each.next(assent & acts) & ~assent,
        "assents_before": np.minimum(each.so_far(assent & acts & ~opening), 2) / 2,
        "repeat": repeat,
        "source_of_answer": introduced / np.maximum(each.total(introduced), 1) * (acts & ~opening),
        "call": call,
        "changes": changes,
        "first_change": each.first(changes),
        "before_change": message & each.next(changes),
        "reading_calls_pending": (each.so_far(call) < 0.6 * each.total(call)) & acts,
        "after_last_change": (each.total(changes) > 0) & (each.so_far(changes) == each.total(changes)),
    }


EVIDENCE = {
    "first_turn": "the agent's first contribution",
    "directed_worker": "work that the lead agent relied on",
    "directed_first_turn": "the first answer that this agent gave the lead",
    "numbers": "states many numbers",
    "code": "writes code",
    "first_code": "the first code in the run",
    "first_claim": "the first long statement in the run",
    "raised": "led to an error",
    "first_raised": "led to the first error",
    "last_raised": "led to the last error",
    "never_recovered": "failed, and no later attempt worked",
    "before_failing_call": "comes just before the call that failed for good",
    "after_error": "reacts to an error",
    "empty_output": "its code printed next to nothing",
    "guess": "assumes or simulates something",
    "first_guess": "the first step to assume or simulate something",
    "trouble": "reports trouble",
    "trouble_next": "the next step reports trouble",
    "first_stuck": "the first sign that the run is stuck",
    "assent_next": "the next step accepts it",
    "source_of_answer": "numbers in the final answer first appear here",
    "first_change": "the first call that seems to do more than read",
    "before_change": "prompts a call that seems to do more than read",
    "last_step": "the run ends here",
}

# Where both hold, the second adds nothing for a reader.
IMPLIES = {
    "first_code": "code",
    "first_guess": "guess",
    "directed_first_turn": "directed_worker",
    "first_raised": "last_raised",
    "never_recovered": "first_raised",
}
