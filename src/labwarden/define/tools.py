"""Tools: the functions through which agents compute, observe and act."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any, Generic, TypedDict, TypeVar, Unpack, overload

from labwarden.define.caller import current_caller
from labwarden.define.definitions import Definition, caller_locals
from labwarden.define.signature import Signature, accepted
from labwarden.errors import BadInput, suggest
from labwarden.trust.actions import EFFECTS, Effect, Schema
from labwarden.values import units
from labwarden.values.classes import fix_name

R = TypeVar("R", covariant=True)
Hook = Callable[..., object]


@dataclass(frozen=True)
class Retry:
    """Try up to `times` more, waiting `delay` seconds and then twice as long each time.

    `on` lists error classes or kinds, such as `"Timeout"` or `"CheckFailed"`. By default it is anything that
    the tool raises, and time-outs. An irreversible call is retried only once it is known not to have happened.
    """

    times: int = 2
    on: tuple[type[BaseException] | str, ...] | None = None
    delay: float = 0.1
    max_delay: float = 60.0

    def covers(self, kind: str, error: BaseException | None) -> bool:
        if self.on is None:
            return kind not in ("CheckFailed", "BadResult", "SourceRefused")
        listed = self.on if isinstance(self.on, tuple | list) else (self.on,)
        return any(kind == one if isinstance(one, str) else isinstance(error, one) for one in listed)

    def wait(self, failures: int, error: BaseException | None) -> float:
        asked = getattr(error, "retry_after", None)  # as a rate-limited service says
        return float(
            min(
                asked if isinstance(asked, int | float) else self.delay * 2 ** min(failures, 30),
                self.max_delay,
            )
        )


class BatchSystem:
    """An executor whose calls are jobs that outlive this process, as those of `lw.Slurm` are."""


class ToolOptions(TypedDict, total=False):
    effect: Effect
    name: str
    version: str
    #: An estimate by unit, or a function of the arguments that gives one.
    cost: Mapping[str, float] | Callable[..., Mapping[str, float]]
    #: Takes the result. The call fails unless this gives true.
    check: Callable[[Any], object]
    #: What the tool reads or changes: a name, or a function of the arguments.
    resource: str | Callable[..., str]
    retry: int | Retry
    timeout: float | str
    executor: Executor | BatchSystem
    #: Takes any of the arguments, and `result`, by name.
    undo: Hook
    #: A stand-in with the same arguments.
    rehearse: Hook
    #: Takes any of the arguments, and says what became of a call in doubt: see `lw.Done`.
    reconcile: Hook
    #: Doing it twice with one `lw.call().key` is the same as doing it once.
    idempotent: bool
    #: By earlier version, a function that turns that version's arguments into today's.
    adapters: Mapping[str, Callable[..., Mapping[str, object]]]


def check_amounts(amounts: Any) -> dict[str, float]:
    """NaN or a negative amount would let a call past any budget."""
    try:
        read = {unit: float(amount) for unit, amount in amounts.items()}
        if all(isinstance(unit, str) and unit and 0 <= amount < math.inf for unit, amount in read.items()):
            return read
    except (AttributeError, TypeError, ValueError):
        pass
    raise ValueError(f"a cost is amounts of zero or more by unit, such as {{'gpu_hours': 2}}, not {amounts!r}")


class Tool(Definition, Generic[R]):
    """Calling it in an agent gives a coroutine. `function` is the bare function, for unit tests."""

    #: A `model` takes the same path, but is bounded by the budget alone and not by lists of tools.
    kind = "tool"
    undoes: str | None = None

    def __init__(self, function: Hook, signature: Signature | None = None, **options: Unpack[ToolOptions]) -> None:
        super().__init__(function, options.get("name"), options.get("version"), signature or Signature(function))
        self.declared_effect = options.get("effect")
        self.cost = options.get("cost")
        self.check = options.get("check")
        self.resource = options.get("resource")
        retry = options.get("retry") or 0
        self.retry = retry if isinstance(retry, Retry) else Retry(retry)
        self.executor = options.get("executor")
        self.undo = options.get("undo")
        self.rehearse = options.get("rehearse")
        self.reconcile = options.get("reconcile")
        self.idempotent = options.get("idempotent", False)
        self.adapters = options.get("adapters") or {}
        self.is_async = is_async(function)
        try:
            self._check_options(options)
            self.timeout = units.seconds(options["timeout"]) if options.get("timeout") is not None else None
        except ValueError as error:
            raise BadInput(f"The tool {self.name}: {error}") from None
        if self.kind == "tool":
            self.register(Tool)

    def _check_options(self, options: Mapping[str, object]) -> None:
        for option in options.keys() - ToolOptions.__annotations__.keys():
            raise ValueError(f"there is no option {option!r}. {suggest(option, ToolOptions.__annotations__)}")
        if self.declared_effect not in (None, *EFFECTS):
            raise ValueError(
                f"{self.declared_effect!r} is not an effect. {suggest(str(self.declared_effect), EFFECTS)}"
            )
        if self.signature.takes_unnamed:
            raise ValueError("every argument needs a name, so that a contract can limit it. Remove *args and /.")
        if not isinstance(self.retry.times, int) or self.retry.times < 0:
            raise ValueError("retry is a count of zero or more, or an lw.Retry.")
        if self.cost is not None and not callable(self.cost):
            self.cost = check_amounts(self.cost)
        for option in ("cost", "resource", "undo", "reconcile", "rehearse"):
            offered = [*self.signature.names, *["result"] * (option == "undo")]
            for name in () if self.signature.takes_more else _required(options.get(option)):
                if name not in offered:
                    raise ValueError(f"its `{option}=` needs {name!r}, which it is not given. {suggest(name, offered)}")

    @property
    def schema(self) -> Schema:
        return self.signature.schema

    def read_arguments(self, given: Mapping[str, object]) -> dict[str, object]:
        """Arguments in an earlier version's form go through that version's adapter."""
        try:
            return self.signature.read_arguments(given)
        except ValueError:
            for adapter in self.adapters.values():
                try:
                    return self.signature.read_arguments(adapter(**given))
                except (ValueError, TypeError, KeyError):
                    continue
            raise

    def estimate(self, values: Mapping[str, object]) -> dict[str, float]:
        if callable(self.cost):
            return check_amounts(self.cost(**accepted(self.cost, values)))
        return dict(self.cost or {})

    def resource_for(self, values: Mapping[str, object]) -> str:
        return str(self.resource(**accepted(self.resource, values)) if callable(self.resource) else self.resource or "")

    def __call__(self, /, *args: object, **kwargs: object) -> Coroutine[object, None, R]:
        return current_caller(f"The tool {self.name}").call_tool(self, args, kwargs)

    def __reduce__(self) -> str:
        """A process pool sends the tool by name, as it would a function."""
        return str(getattr(self, "__qualname__", self.name))


def bare(hook: Hook) -> Hook:
    """A hook may be a tool itself."""
    return getattr(hook, "function", hook)


def _required(hook: object) -> list[str]:
    if not callable(hook):
        return []
    try:
        parameters = inspect.signature(bare(hook)).parameters.values()
    except (TypeError, ValueError):  # it will not say
        return []
    return [p.name for p in parameters if p.default is p.empty and p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]


def is_async(function: Hook) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


class _Decorator:
    def __init__(self, options: ToolOptions, local_names: Mapping[str, object]) -> None:
        self._options = options
        self._local_names = local_names

    @overload
    def __call__(self, function: Callable[..., Coroutine[object, None, R]]) -> Tool[R]: ...
    @overload
    def __call__(self, function: Callable[..., R]) -> Tool[R]: ...
    def __call__(self, function: Hook) -> Tool[object]:
        if not callable(function):
            raise BadInput(f"@lw.tool takes its options by name, as in @lw.tool(effect={function!r}).")
        return Tool(function, Signature(function, self._local_names), **self._options)


@overload
def tool(function: Callable[..., Coroutine[object, None, R]], /, **options: Unpack[ToolOptions]) -> Tool[R]: ...
@overload
def tool(function: Callable[..., R], /, **options: Unpack[ToolOptions]) -> Tool[R]: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> _Decorator: ...
def tool(function: Hook | None = None, /, **options: Unpack[ToolOptions]) -> Tool[object] | _Decorator:
    """Make a function a tool. A `def` runs in a thread. With no `effect=` it counts as irreversible."""
    decorator = _Decorator(options, caller_locals())
    return decorator if function is None else decorator(function)


@dataclass(frozen=True)
class Done:
    """From `reconcile`: the call happened, with this result.

    The other answers are `lw.NotDone`, `lw.StillRunning`, and None for "cannot tell".
    """

    value: object = None


@dataclass(frozen=True)
class StillRunning:
    """From `reconcile`: ask again later, or with a handle, call the tool to re-attach."""

    handle: object = None


@dataclass(frozen=True)
class Option:
    """One of the next steps that an agent offers to a person with `lw.choose`."""

    tool: Tool[object]
    args: Mapping[str, object] = field(default_factory=dict)
    confidence: float = field(kw_only=True)
    utility: float = field(kw_only=True)
    why: str = field(kw_only=True, default="")


fix_name(Retry, "labwarden.runtime.tools:Retry")
fix_name(Done, "labwarden.runtime.doubt:Done")
fix_name(StillRunning, "labwarden.runtime.doubt:StillRunning")
