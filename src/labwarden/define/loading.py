"""Finds an agent from `FILE.py:AGENT` or `package.module:AGENT`, and the way back to it later."""

from __future__ import annotations

import hashlib
import importlib
import inspect
import sys
import threading
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from labwarden.define.agents import Agent
from labwarden.define.definitions import defined
from labwarden.define.scripts import LoadedEnough, being_loaded
from labwarden.errors import BadInput, Error, suggest
from labwarden.ledger.kinds.parts import AgentSource
from labwarden.values import classes
from labwarden.values.imports import imported

_loaded: dict[Path, tuple[bytes, ModuleType]] = {}
#: Set by a worker, which runs only the code that it was started with.
only: Callable[[AgentSource], Agent[..., object]] | None = None
_folders = {Path(sys.path[0] or ".").resolve()}
_loading = threading.RLock()


def load_file(path: Path) -> ModuleType:
    """Runs the file, unless this process already has it as it is now."""
    path = path.expanduser().resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise BadInput(f"Cannot read the workflow {path}: {error.strerror}. Check the path.") from None
    with _loading:
        usual_name, folder = classes.place_of(path)
        _import_from(folder)
        if path in _loaded and _loaded[path][0] == source:
            return _loaded[path][1]
        name = _free_name(usual_name, path)
        module = ModuleType(name)
        module.__file__, module.__package__ = str(path), name.rpartition(".")[0]
        sys.modules[name] = module
        classes.loaded_as(usual_name, name)
        outer, argv = being_loaded.set(True), sys.argv
        sys.argv = [str(path)]  # our arguments are not the script's
        try:
            exec(compile(source, str(path), "exec", dont_inherit=True), vars(module))  # no stale bytecode
        except LoadedEnough:
            vars(module)["__cut_short__"] = True
        except (Exception, SystemExit) as error:
            sys.modules.pop(name, None)
            raise BadInput(_explain(path, error)) from None
        finally:
            sys.argv = argv
            being_loaded.reset(outer)
        _loaded[path] = (source, module)
        return module


def _import_from(folder: Path) -> None:
    """Two projects may each have a `helpers.py`, and one must never get the other's tools."""
    sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
    importlib.invalidate_caches()
    own = {entry.stem for entry in folder.iterdir() if entry.suffix == ".py" or entry.is_dir()} - {"labwarden"}
    for name in sys.modules.copy():
        if (top := name.partition(".")[0]) in own:
            file = imported(name, "__file__") or next(iter(imported(name, "__path__") or ()), "")
            homes = [other / f"{top}{ending}" for other in _folders - {folder} for ending in ("", ".py")]
            if any(Path(file).is_relative_to(home) for home in homes):
                sys.modules.pop(name, None)
    _folders.add(folder)


def _free_name(name: str, path: Path) -> str:
    taken = imported(name, "__file__") if imported(name) else str(path)
    is_ours = taken is not None and (Path(taken).resolve() == path or Path(taken) in _loaded)
    return name if is_ours else f"{name}_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


def _explain(path: Path, error: BaseException) -> str:
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
    line = lines[-1] if lines else getattr(error, "lineno", 1)
    if isinstance(error, Error):
        return f"{path.name}:{line}: {error}"
    return f"{path.name}:{line}: {type(error).__name__}: {getattr(error, 'msg', error)}. Mend the file and try again."


def load_module(where: str) -> ModuleType:
    if where.endswith(".py") or "/" in where:
        return load_file(Path(where))
    try:
        return importlib.import_module(where)
    except (ImportError, ValueError, TypeError) as error:
        raise BadInput(f"Cannot load {where!r}: {error}. Name a workflow as FILE.py:AGENT.") from None


def agents_in(module: ModuleType) -> dict[str, Agent[..., object]]:
    held = {name: value for name, value in vars(module).items() if issubclass(type(value), Agent)}
    return {agent.name: agent for agent in held.values()} | held


def load_agent(target: str) -> Agent[..., object]:
    where, colon, name = target.rpartition(":")
    where, name = (where, name) if colon else (target, "")
    module = load_module(where)
    agents = agents_in(module)
    if name in agents:
        return agents[name]
    if not name:
        listing = f"It has: {', '.join(agents) or 'none'}."
        raise BadInput(f"Name the agent to run, as in {where}:{next(reversed(agents), 'AGENT')}. {listing}")
    hint = "Mark it with @lw.agent." if hasattr(module, name) else suggest(name, agents)
    if not agents and not hasattr(module, name):
        hint = "Define it at the file's top level, before any run starts, or resume from the script with lab.resume."
    if hasattr(module, "__cut_short__"):
        hint = 'It was loaded only as far as its first run. Put its runs under `if __name__ == "__main__":`.'
    raise BadInput(f"{where} has no agent {name!r}. {hint}")


def locate(agent: Agent[..., object], target: str | None) -> AgentSource:
    """How a later process finds this agent. A notebook's agent has neither a file nor a module."""
    if target is not None:
        where, _, name = target.rpartition(":")
        if where.endswith(".py") or "/" in where:
            return {"file": str(Path(where).expanduser().resolve()), "name": name}
        return {"module": where, "name": name}
    names = getattr(inspect.unwrap(agent.function), "__globals__", {})
    if names.get("__name__", "").startswith("labwarden."):
        return {"module": names["__name__"], "name": agent.name}
    file = names.get("__file__")
    return {"file": str(Path(file).resolve()) if file else None, "name": agent.name}


def find_agent(source: AgentSource) -> Agent[..., object]:
    """A program that has the agent already, such as a script or a notebook, uses its own."""
    if only is not None:
        return only(source)
    file, name = source.get("file"), source["name"]
    if "module" in source:
        return load_agent(f"{source['module']}:{name}")
    if file is None or Path(file) not in _loaded:
        for agent in reversed(defined(Agent)):
            if agent.name == name and locate(agent, None).get("file") == file:
                return agent
    if file is None:
        raise BadInput(f"The agent {name} was defined in a notebook. Run its cells there, then call lab.resume.")
    return load_agent(f"{file}:{name}")
