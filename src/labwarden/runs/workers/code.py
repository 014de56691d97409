"""The workflow code that a worker was started with. Nothing in the store can make it load more."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path

from labwarden.define import loading
from labwarden.define.agents import Agent
from labwarden.define.definitions import defined
from labwarden.errors import BadInput
from labwarden.ledger.kinds.parts import AgentSource
from labwarden.ledger.kinds.run import StartRecord
from labwarden.ledger.store import Store
from labwarden.runs.launch import AnyAgent
from labwarden.runs.options import PathLike
from labwarden.runtime.environment import describe_environment
from labwarden.values.canonical import digest
from labwarden.values.packing import unpack


class Code:
    def __init__(self, targets: Iterable[PathLike]) -> None:
        self._loaded_at = time.time()
        #: By file or module, its agents by name.
        self._agents: dict[str, dict[str, AnyAgent]] = {}
        self._digests: dict[str, str] = {}
        #: Another host's path for one of our files.
        self._aliases: dict[str, str] = {}
        for target in (os.fspath(one) for one in targets):
            self._load(target.rpartition(":")[0] or target)
        if not self._agents:
            raise BadInput("Name the workflow files that this worker may run, as in: labwarden worker screen.py")
        for agent in defined(Agent):  # those that the files import
            source = loading.locate(agent, None)
            if where := source.get("module") or source["file"]:
                self._agents.setdefault(where, {}).setdefault(agent.name, agent)
        for where in self._agents:
            if code := where.endswith(".py") and describe_environment(where, ())["code"]:
                self._digests[where] = code

    def _load(self, where: str) -> None:
        module = loading.load_module(where)
        if not (agents := loading.agents_in(module)):
            raise BadInput(f"{where} has no agent for a worker to run. Mark one with @lw.agent.")
        self._agents[module.__name__] = agents
        if module.__file__:
            self._agents[str(Path(module.__file__).resolve())] = agents

    @property
    def fingerprint(self) -> str:
        """The same for workers that would take the same runs."""
        return digest([sorted(self._agents), self._digests])

    def find(self, source: AgentSource) -> AnyAgent:
        where = source.get("module") or source.get("file") or "a notebook"
        if agent := self._agents.get(self._aliases.get(where, where), {}).get(source["name"]):
            return agent
        raise BadInput(f"this worker was not started with {where}:{source['name']}")

    def why_not(self, store: Store, start: StartRecord) -> str | None:
        """Why this worker must leave the run with this first record to another, if it must."""
        file = start["source"].get("file")
        theirs = unpack(start["environment"], store.blob).get("code")
        if file in self._digests and theirs not in (None, self._digests[file]) and start["at"] > self._loaded_at:
            return f"{file} has changed since this worker loaded it. Restart the worker"
        if file and file not in self._agents:
            if same := next((ours for ours, code in self._digests.items() if code == theirs), None):
                self._aliases[file] = same
            else:
                return f"this worker was not started with {file}"
        try:
            self.find(start["source"])
        except BadInput as error:
            return str(error)
        return None
