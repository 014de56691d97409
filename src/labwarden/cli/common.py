"""What all commands take, and how typed values are read. Heavy imports stay inside functions, for a quick start."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.output import keep_stdout_for_json
from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.public import Lab
    from labwarden.values.canonical import Json, Row

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
StoreOption = Annotated[
    str | None, typer.Option("--store", help="The lab's store. Default: $LABWARDEN_STORE or ./.labwarden/.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]
ContractOption = Annotated[str | None, typer.Option(metavar="FILE", help="The trust contract.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]


_store: str | None = None


def _shared(store: StoreOption = None, as_json: AsJson = False) -> None:
    global _store
    _store = store
    if as_json:
        keep_stdout_for_json()


_SHARED = inspect.signature(_shared, eval_str=True).parameters.values()


def with_shared_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds --store and --json before any keyword-only options, unless the command has its own of that name."""
    own = inspect.signature(command, eval_str=True).parameters
    added = [one for one in _SHARED if one.name not in own]

    @functools.wraps(command)
    def run(**given: Json) -> None:
        _shared(**{one.name: given.pop(one.name) for one in added})
        command(**given)

    return taking(sorted([*own.values(), *added], key=lambda one: one.kind), run)


def taking(parameters: Sequence[inspect.Parameter], command: Callable[..., None]) -> Callable[..., None]:
    """Typer reads a command's options from its signature."""
    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {one.name: one.annotation for one in parameters}
    return command


def subcommands(app: typer.Typer, name: str, about: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(help=about, no_args_is_help=True), name=name)
    return group


def open_lab(contract: str | None = None) -> Lab:
    from labwarden.public import Lab

    return Lab(contract, _store)


def read_json(text: str | None, option: str) -> Json:
    """JSON typed after an option, or `@FILE` for a file of it."""
    from labwarden.values.text import parse_json, read_text

    if text is None:
        return None
    return parse_json(read_text(text[1:]), text[1:]) if text.startswith("@") else parse_json(text, option)


def read_value(text: str) -> object:
    """For a value of no known type. Where the lab knows one, give it `typed(text)`."""
    from labwarden.values.typed import read_untyped

    return read_untyped(text)


def typed(text: str) -> object:
    """Text that the lab reads by the type of its field, so that `1.10` can be a version and `.5` a number."""
    from labwarden.values.typed import Typed

    return Typed(text)


def read_pairs(
    pairs: Sequence[str] | None, option: str, example: str, read: Callable[[str], object] = read_value
) -> Row:
    found: Row = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not (equals and name.strip()):
            raise BadInput(f"{option} takes a name and a value, as in {option} {example}.")
        if name.strip() in found:
            raise BadInput(f"{option} {name.strip()} is given twice. Keep one.")
        found[name.strip()] = read(value.strip())
    return found


def read_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def read_amounts(pairs: Sequence[str] | None, option: str) -> dict[str, float]:
    try:
        return {unit.strip(): float(amount) for unit, amount in (pair.split("=") for pair in pairs or ())}
    except ValueError:
        raise BadInput(f"{option} takes UNIT=AMOUNT, as in {option} gpu_hours=12.") from None
