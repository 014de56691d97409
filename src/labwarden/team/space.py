"""What a study is after, what it may try, and what it has seen."""

from __future__ import annotations

import math
import numbers
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, TypeGuard

from pydantic import Field

from labwarden.errors import BadInput
from labwarden.team.validation import Data
from labwarden.trust.contract import Amount

Args = dict[str, Any]
#: A tool, one of its arguments, and a value that a limit forbids there.
Blocked = tuple[str, str, object]
#: Turns a tool's arguments into the numbers that the surrogate learns from.
Features = Callable[[Args], Mapping[str, float]]

_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_NO_VALUE = re.compile(r"#[A-Z/0]+[!?]|-?inf|nan")  # a spreadsheet's error, or a number that is not finite


class Candidate(Data):
    name: Annotated[str, Field(min_length=1)]
    args: Args
    """The arguments of the goal's tool."""
    tags: list[str] = []
    """Families that it belongs to, for nudges and for the Critic's check of coverage."""


class Goal(Data):
    objective: Annotated[str, Field(min_length=1)]
    tool: str
    """The tool that evaluates a candidate."""
    measure: str = ""
    """The field of its result to optimise. It may be dotted. A tool that gives a bare number needs none."""
    unit: str = ""
    direction: Literal["min", "max"] = "min"
    fallback: list[str] = []
    """Tools with the same arguments, tried in order if the first fails."""
    budget: dict[str, Amount] = {}
    control: Candidate | None = None
    """A baseline that the Critic requires in a plan."""
    cover: list[str] = []
    """Tags that the Critic requires in a plan."""
    deviation: Annotated[float, Field(gt=0)] | None = None
    """How far a result may be from its prediction before the undo path runs. By default 15% of the prediction."""
    assumptions: list[str] = []
    basis: list[str] = []
    """The data and models that results rest on."""

    @property
    def _sign(self) -> int:
        """Times a value, this gives something to minimise."""
        return 1 if self.direction == "min" else -1

    def _show(self, value: float) -> str:
        return f"{value:.3g} {self.unit}".rstrip()


class Observation(Candidate):
    value: float | None = None
    """None if the evaluation failed."""
    error: str | None = None


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)


def field_of(result: object, dotted: str) -> Any:
    for part in filter(None, dotted.split(".")):
        result = result.get(part) if isinstance(result, Mapping) else getattr(result, part, None)
    return result


def plain_features(args: Args) -> dict[str, float]:
    """Numbers as they are, and a 1 for each other value."""
    return dict((name, float(v)) if is_number(v) else (f"{name}={v}", 1.0) for name, v in args.items())


def matrix(rows: Sequence[Candidate], features: Features) -> tuple[list[str], list[list[float]]]:
    """The features that vary, each scaled to run from 0 to 1."""
    described = [features(row.args) for row in rows]
    names = sorted({name for row in described for name in row})
    columns = {name: [float(row.get(name, 0)) for row in described] for name in names}
    if bad := [name for name, column in columns.items() if not all(map(math.isfinite, column))]:
        raise BadInput(f"The feature {bad[0]} is not a finite number for every candidate.")
    ends = {name: (min(column), max(column)) for name, column in columns.items() if min(column) < max(column)}
    scaled = [[(columns[name][n] - low) / (high - low) for name, (low, high) in ends.items()] for n in range(len(rows))]
    return list(ends), scaled


def read_candidates(
    path: str | os.PathLike[str], columns: Sequence[str], *, make: Callable[[Args], Candidate] | None = None
) -> list[Candidate]:
    """Candidates from CSV, as spreadsheets save it. `columns` become arguments; `name` and `tags` are optional.

    `make` builds a candidate from a row's arguments, and raises `ValueError` for one that it cannot take.
    """
    from labwarden.traces.files import TraceFile
    from labwarden.traces.tables import Table

    file, wanted = TraceFile(Path(path)), {column.lower(): column for column in columns}
    table = Table.find(file, lambda header: wanted.keys() <= set(header))
    if table is None:
        raise file.bad(f"no header row names the columns {', '.join(columns)}. Add one, and save the sheet as CSV.")
    table.holds_numbers = wanted.__contains__
    found: dict[str, Candidate] = {}
    for line, cells in table.rows():
        row = dict(zip(table.header, cells, strict=True))
        args = {column: table.value(row[key].translate(_FULL_WIDTH), line) for key, column in wanted.items()}
        if empty := [column for column, value in args.items() if value is None]:
            raise file.bad(f"{empty[0]} is empty. Fill it in, or remove the row.", line)
        for column, value in args.items():
            if _NO_VALUE.fullmatch(str(value)):
                raise file.bad(f"{column} is {value}, which is not a value. Correct the cell.", line)
        try:
            made = make(args) if make else Candidate(name=" ".join(map(str, args.values())), args=args)
        except ValueError as error:
            raise file.bad(f"{error}.", line) from None
        tags = made.tags + row.get("tags", "").replace(",", " ").replace(";", " ").split()
        made = Candidate(name=row.get("name", "").strip() or made.name, args=made.args, tags=list(dict.fromkeys(tags)))
        if found.setdefault(made.name, made).args != made.args:
            raise file.bad(f"an earlier row has the name {made.name!r} too. Rename one.", line)
    if not found:
        raise file.bad("there are no candidates under the header.")
    return list(found.values())
