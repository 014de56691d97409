"""Reads CSV as spreadsheets save it: any usual delimiter, title rows, blank rows, decimal commas."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice

from labwarden.traces.files import MEGABYTE, TraceFile, json_or_text
from labwarden.values.canonical import Json

LONGEST_CELL = 64 * MEGABYTE
_HEADER_WITHIN = 50
_INTEGER = re.compile(r"[+-]?(?:0|[1-9]\d{0,17})")
_DECIMAL = re.compile(r"[+-]?(?:\d+[.,]\d*|[.,]\d+|\d+(?=[eE][+-]?\d{1,2}$))(?:[eE][+-]?\d+)?")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,' \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_WITH_UNIT = re.compile(r"([+-]?[\d.,]+(?:[eE][+-]?\d+)?)\s+([^\s\d]\S*)")
_ACCOUNTING = re.compile(r"\((\d+\.\d+)\)|(\d+[.,]\d+)-")  # not (111) or 2-, which are a face and a charge
_CONSTANTS = {"true": True, "false": False, "nan": float("nan"), "inf": float("inf"), "-inf": float("-inf")}
_EMPTY = ("", "null", "n/a", "#n/a")


def column_name(cell: str) -> str:
    """Our own names match in any case; the field names after the dot are the user's."""
    head, dot, rest = cell.strip().partition(".")
    return head.lower() + dot + rest


class Table:
    def __init__(self, file: TraceFile, delimiter: str, header: list[str], header_line: int) -> None:
        self.file, self.delimiter, self.header, self.header_line = file, delimiter, header, header_line
        self.holds_numbers: Callable[[str], bool] = lambda column: True

    @classmethod
    def find(cls, file: TraceFile, is_header: Callable[[list[str]], bool]) -> Table | None:
        for number, line in islice(file.lines(), _HEADER_WITHIN):
            for delimiter in ",;\t|":
                try:
                    cells = next(
                        csv.reader(
                            [line[:100_000].decode(errors="replace")],
                            skipinitialspace=True,
                            delimiter=delimiter,
                        ),
                        [],
                    )
                except csv.Error:
                    continue
                header = [column_name(cell) for cell in cells]
                if is_header(header):
                    if twice := [name for name in header if name and header.count(name) > 1]:
                        raise file.bad(f"the column {twice[0]!r} appears twice. Rename one.", number)
                    return cls(file, delimiter, header, number)
        return None

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        text = io.TextIOWrapper(io.BytesIO(self.file.utf8), encoding="utf-8", newline="")
        body = islice(text, self.header_line, None)
        reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        width, line = len(self.header), self.header_line + 1
        try:
            for cells in reader:
                if any(cells) and not "".join(cells).isspace() and not self._is_header(cells):
                    yield line, cells if len(cells) == width else self._fit(cells, line)
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise self.file.bad(
                f"a quoted cell is cut off or malformed ({error}). Repair it, or copy the file again.", line
            ) from None

    def value(self, cell: str, line: int) -> Json:
        """A cell as a number, truth value, JSON value or text; None if it is empty."""
        cell = cell.strip().replace("\u2212", "-")
        if _INTEGER.fullmatch(cell):
            return int(cell)
        if grouped := _GROUPED.fullmatch(cell):
            return self._grouped(cell, grouped[1], line)
        if _DECIMAL.fullmatch(cell):
            return float(cell.replace(",", "."))
        if negative := _ACCOUNTING.fullmatch(cell):
            return self.value(f"-{negative[1] or negative[2]}", line)
        if cell.startswith(("{", "[")):
            return json_or_text(cell)
        if measure := _WITH_UNIT.fullmatch(cell):
            return f"{self.value(measure[1], line)} {measure[2]}"
        return None if cell.lower() in _EMPTY else _CONSTANTS.get(cell.lower(), cell)

    def _grouped(self, cell: str, mark: str, line: int) -> float:
        could_be_decimal = mark in ".," and cell.count(".") + cell.count(",") == 1
        if could_be_decimal:
            marks = self._decimal_marks or {",": {"."}, ";": {mark}}.get(self.delimiter, {"."})
            if len(marks) > 1 and mark == "." and self.delimiter != ";":
                marks = {"."}
            if marks == {mark}:
                return float(cell.replace(",", "."))
            if len(marks) > 1 or not self._decimal_marks:
                raise self.file.bad(
                    f"{cell} could be {cell.replace(mark, '')} or {cell.replace(mark, '.')}0. "
                    "Save numbers with one decimal mark and no thousands separators.",
                    line,
                )
        return float(cell.replace(mark, "").replace(",", "."))

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The decimal marks of the numbers in this file that can be read only one way."""
        columns = [position for position, name in enumerate(self.header) if self.holds_numbers(name)]
        marks: set[str] = set()
        for _, cells in islice(self.rows(), 20_000):
            for position in columns:
                number = cells[position].strip().partition(" ")[0]
                if _DECIMAL.fullmatch(number) and not _GROUPED.fullmatch(number):
                    marks.update(mark for mark in ".," if mark in number)
        return marks

    def _is_header(self, cells: list[str]) -> bool:
        return cells[-1].lower() == self.header[-1].lower() and list(map(column_name, cells)) == self.header

    def _fit(self, cells: list[str], line: int) -> list[str]:
        width = len(self.header)
        if any(cell.strip() for cell in cells[width:]):
            raise self.file.bad(
                f"{len(cells)} cells, but the header has {width}. Quote cells that hold {self.delimiter!r}.",
                line,
            )
        if len(cells) < len(self.header) and any(self.header[len(cells) :]):
            raise self.file.bad(
                f"{len(cells)} cells, but the header has {width}. If the file is cut off, copy it again; "
                "otherwise complete or remove the row.",
                line,
            )
        return (cells + [""] * width)[:width]
