"""A run in which every tool is a stand-in, people always agree, and time is simulated."""

from __future__ import annotations

import heapq
import inspect
import json
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from labwarden.debug.batch_queue import BatchQueue, JobFailed
from labwarden.debug.scratch import ScratchSession
from labwarden.debug.stand_ins import History, from_schema, made_up, sample
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.ledger.records import Fields
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.requests import Requests
from labwarden.runtime.session import Setup
from labwarden.trust.budget import Purse, lowest
from labwarden.trust.gate import Policy
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

_IN_PROCESS_MODELS = ("function:", "test")


@dataclass
class Stage:
    """What a rehearsal is given besides the workflow."""

    history: History = field(default_factory=dict)
    #: Answers to the agent's questions, by a part of the question's text.
    answers: Mapping[str, Any] = field(default_factory=dict)
    #: Sandboxed or reading tools that run as they are.
    real: Collection[str] = ()
    #: Models are really asked, over the network.
    with_models: bool = False


class _AgreeableRequests(Requests):
    def __init__(self, session: Rehearsal) -> None:
        super().__init__(session)
        self._rehearsal = session

    def open(self, call: Call, kind: str, request_id: str, fields: Fields, shared: bool = False) -> None:
        if request_id in self._rehearsal.journal.requests:
            return
        super().open(call, kind, request_id, fields, shared)
        if kind == "question":
            self.close(request_id, "answered", by=["rehearsal"], value=[self._answer(call, fields)])
        else:
            self.close(request_id, "approved", by=["rehearsal"], **({"pick": 1} if fields.get("options") else {}))

    def _answer(self, call: Call, fields: Fields) -> Any:
        for words, answer in self._rehearsal.stage.answers.items():
            if words.casefold() in str(call.args["question"]).casefold():
                return encode(answer)
        if choices := call.args.get("choices"):
            return choices[0]
        schema = fields.get("value_schema")
        return encode(from_schema(schema, self._rehearsal.chance(call))) if schema else "yes"


class Rehearsal(ScratchSession):
    def __init__(self, setup: Setup, stage: Stage) -> None:
        super().__init__(setup)
        self.stage = stage
        self.requests = _AgreeableRequests(self)
        #: By path, each tool and model call.
        self.calls: dict[str, ToolCall] = {}
        #: By tool, how many results came from each kind of stand-in.
        self.sources: defaultdict[str, Counter[str]] = defaultdict(Counter)
        #: What the stand-ins' calls are estimated to cost.
        self.estimated: Counter[str] = Counter()
        self._agent_modules = sorted({agent.module for agent in known(Agent, setup.agent).values()})
        self._slots: dict[BatchQueue, list[float]] = {}

    def chance(self, call: Call) -> random.Random:
        """By path, so that a change elsewhere in the run leaves this call's draws alone."""
        begun = self.journal.begun.get(call.path)
        return random.Random(f"{self.journal.start['seed']}/{call.path}/{len(begun.attempts) if begun else 0}")

    async def perform(self, call: Call) -> Fields | None:
        self.count_call()
        if isinstance(call, ToolCall):
            self.calls[call.path] = call
        return await super().perform(call)

    def asks_model(self, call: ToolCall) -> bool:
        return call.kind == "model" and (self.stage.with_models or call.tool.version.startswith(_IN_PROCESS_MODELS))

    def rehearses(self, call: ToolCall, policy: Policy) -> bool:
        return not self.asks_model(call)

    def has_stand_in(self, call: ToolCall) -> bool:
        return True

    def stand_in(self, call: ToolCall) -> Callable[..., Any]:
        self._charge(call)

        async def act(**values: Any) -> Any:
            return await self.act(call, values)

        return act

    def _charge(self, call: ToolCall) -> None:
        gate = self.warden.gate
        purse = Purse("run", self.journal.run, lowest(gate.budget, gate.run_budget), self.estimated, {})
        purse.check(call.name, call.estimate)
        self.estimated.update(call.estimate)

    async def act(self, call: ToolCall, values: dict[str, Any]) -> Any:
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
            value = getattr(own, "function", own)(**values)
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

    def _reply(self, call: ToolCall, recorded: list[Fields], chance: random.Random) -> Any:
        """The recorded reply to the same request, or else at the same path. Failing that, one that fits."""
        for name, ours in (("inputs_hash", call.inputs_hash), ("path", call.path)):
            if like := next((past for past in recorded if past["status"] == "ok" and past[name] == ours), None):
                self.sources[call.name]["recorded"] += 1
                return decode(like["result"])
        self.sources[call.name]["schema"] += 1
        schema = call.args.get("output")
        return json.dumps(from_schema(schema, chance)) if schema else "A rehearsed reply."
