"""A run in which every tool is a stand-in, people always agree, and time is simulated."""

from __future__ import annotations

import heapq
import inspect
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from labwarden.debug.batch_queue import BatchQueue, JobFailed
from labwarden.debug.scratch import SimulatedTime, scratch_session
from labwarden.debug.stand_ins import History, Past, from_schema, made_up, sample
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.define.tools import bare
from labwarden.ledger.kinds.run import Closing, OutcomeFields, RequestRecord
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.requests import Asker
from labwarden.runtime.session import Setup
from labwarden.runtime.variant import Perform, Variant
from labwarden.trust.actions import Schema
from labwarden.trust.budget import Purse, lowest
from labwarden.trust.gate import Policy
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

_IN_PROCESS_MODELS = ("function:", "test")


@dataclass
class Stage:
    """What a rehearsal is given besides the workflow."""

    history: History = field(default_factory=dict)
    #: Answers to the agent's questions, by a part of the question's text.
    answers: Mapping[str, object] = field(default_factory=dict)
    #: Sandboxed or reading tools that run as they are.
    real: Collection[str] = ()
    #: Models are really asked, over the network.
    with_models: bool = False


class Rehearsal:
    """Its session's performer, stand-ins and answerer."""

    def __init__(self, setup: Setup, stage: Stage) -> None:
        self.journal, self.stage, self.clock = setup.journal, stage, SimulatedTime()
        self.session = scratch_session(setup, self.clock, Variant([self], stand_ins=self, answerer=self))
        #: By path, each tool and model call.
        self.calls: dict[str, ToolCall] = {}
        #: By tool, how many results came from each kind of stand-in.
        self.sources: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: What the stand-ins' calls are estimated to cost.
        self.estimated: Counter[str] = Counter()
        self._agent_modules = sorted({agent.module for agent in known(Agent, setup.agent).values()})
        self._slots: dict[BatchQueue, list[float]] = {}

    def chance(self, call: Asker) -> random.Random:
        """By path, so that a change elsewhere in the run leaves this call's draws alone."""
        begun = self.journal.begun.get(call.path)
        return random.Random(f"{self.journal.start['seed']}/{call.path}/{len(begun.attempts) if begun else 0}")

    def answer(self, call: Asker, request: RequestRecord) -> tuple[str, Closing]:
        if request["type"] == "question":
            return "answered", {"by": ["rehearsal"], "value": [self._answer_to(call, request.get("value_schema"))]}
        return "approved", {"by": ["rehearsal"], "pick": 1} if request.get("options") else {"by": ["rehearsal"]}

    def _answer_to(self, question: Asker, schema: Schema | None) -> Json:
        for words, answer in self.stage.answers.items():
            if words.casefold() in str(question.args["question"]).casefold():
                return encode(answer)
        if choices := question.args.get("choices"):
            return choices[0]
        return encode(from_schema(schema, self.chance(question))) if schema else "yes"

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        if isinstance(call, ToolCall):
            self.calls[call.path] = call
        return await proceed(call)

    def asks_model(self, call: ToolCall) -> bool:
        return call.kind == "model" and (self.stage.with_models or call.tool.version.startswith(_IN_PROCESS_MODELS))

    def rehearses(self, call: ToolCall, policy: Policy) -> bool:
        return not self.asks_model(call)

    def has_one(self, call: ToolCall) -> bool:
        return True

    def function_for(self, call: ToolCall) -> Callable[..., object]:
        self._charge(call)

        async def act(**values: object) -> object:
            return await self.act(call, values)

        return act

    def _charge(self, call: ToolCall) -> None:
        gate = self.session.permissions.gate
        purse = Purse("run", self.journal.run, lowest(gate.budget, gate.run_budget), self.estimated, {})
        purse.check(call.name, call.estimate)
        self.estimated.update(call.estimate)

    async def act(self, call: ToolCall, values: dict[str, object]) -> object:
        """One attempt at the call, as its stand-in has it."""
        tool, chance = call.tool, self.chance(call)
        recorded = self.stage.history.get(call.name, [])
        if call.kind == "model":
            return self._reply(call, recorded, chance)
        own = tool.function if call.name in self.stage.real else tool.rehearse
        like = sample(recorded, call.inputs_hash, call.args, chance)
        if isinstance(own, BatchQueue):
            await self._queue(call, own, chance)
            own = own.result
        elif like is not None:
            await self._take(call, like.get("walltime_s", 0))
        if own is not None:
            self.sources[call.name]["real" if own is tool.function else "own"] += 1
            value = bare(own)(**values)
            return await value if inspect.isawaitable(value) else value
        self.sources[call.name]["recorded" if like else "schema"] += 1
        if like is None:
            return made_up(tool, values, self._agent_modules, chance)
        if (error := like.get("error")) and like["result"] is None:
            raise type(error["kind"], (Exception,), {})(error["message"])
        return decode(like["result"], may_import=True)

    async def _queue(self, call: ToolCall, queue: BatchQueue, chance: random.Random) -> None:
        free_at, now = self._slots.setdefault(queue, []), self.clock.elapsed
        seconds, is_lost = queue._draw(chance)
        end = max(now, heapq.heappop(free_at) if len(free_at) >= queue.slots else now) + seconds
        heapq.heappush(free_at, end)
        await self._take(call, end - now)
        if is_lost:
            raise JobFailed("the simulated job was lost")

    async def _take(self, call: ToolCall, seconds: float) -> None:
        limit = call.tool.timeout
        await self.clock.spend(call, seconds if limit is None else min(seconds, limit))
        if limit is not None and seconds > limit:
            raise type("Timeout", (TimeoutError,), {})(f"it takes {seconds:.0f} s, and its timeout is {limit:g} s")

    def _reply(self, call: ToolCall, recorded: list[Past], chance: random.Random) -> object:
        """The recorded reply to the same request, or else at the same path. Failing that, one that fits."""
        for name, ours in (("inputs_hash", call.inputs_hash), ("path", call.path)):
            if like := next((past for past in recorded if past["status"] == "ok" and past.get(name) == ours), None):
                self.sources[call.name]["recorded"] += 1
                return decode(like["result"])
        self.sources[call.name]["schema"] += 1
        schema = call.args.get("output")
        return json.dumps(from_schema(schema, chance)) if schema else "A rehearsed reply."
