"""Rewrites the text of a CEL condition, which the library gives no tree of."""

from __future__ import annotations

import re
from collections.abc import Iterator

#: The library cuts text short at a NUL, so this stands for one, in values and in the condition's own text.
NUL = "\u2400"

_TOKEN = re.compile(
    r"""//[^\n]*|[bB]?[rR](?:\"\"\".*?\"\"\"|'''.*?'''|"[^"]*"|'[^']*')"""
    r"""|[bB]?(?:\"\"\"(?:\\.|.)*?\"\"\"|'''(?:\\.|.)*?'''|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    r"|\d*\.?\d+[eE][+-]?\d+|\w+|&&|\|\||[<>=!]=|\S",
    re.DOTALL,
)
_ARITHMETIC = {"+", "-", "*", "/"}
_ENDS_A_SUM = {"&&", "||", "<", ">", "<=", ">=", "==", "!=", "in", "?", ":", ","}
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


def with_nul_named(source: str) -> str:
    def in_text(token: re.Match[str]) -> str:
        if token[0][0] not in "\"'":
            return token[0]
        return re.sub(r"\\(?:(x00|X00|u0000|U00000000|000)|.)", lambda found: NUL if found[1] else found[0], token[0])

    return _TOKEN.sub(in_text, source)


def with_exact_division(source: str) -> str | None:
    """Each sum that divides, in floating point. None if there is none. `source` has compiled."""
    tokens = [token for token in _TOKEN.findall(source) if not token.startswith("//")]
    return _inside(iter(tokens), "")[0] if "/" in tokens else None


def _inside(tokens: Iterator[str], closer: str) -> tuple[str, bool]:
    """The text up to the closing bracket, and whether it divides."""
    done: list[str] = []
    parts, divides, ever = [""], False, False  # operands, with an operator between each two
    while True:
        token = next(tokens, closer)
        if token == closer or token in _ENDS_A_SUM:
            done += [_in_floats(parts) if divides else " ".join(parts), token]
            parts, divides, ever = [""], False, ever or divides
            if token == closer:
                return " ".join(done), ever
        elif token in _CLOSERS:
            text, inner = _inside(tokens, _CLOSERS[token])
            parts[-1], divides = parts[-1] + token + text, divides or inner
        elif token in _ARITHMETIC:
            parts, divides = [*parts, token, ""], divides or token == "/"
        else:
            parts[-1] += token


def _in_floats(parts: list[str]) -> str:
    if len(parts) == 1 or any("%" in part for part in parts):  # only whole numbers have a remainder
        return " ".join(parts)
    floats = (f"double({part})" if part and part not in _ARITHMETIC else part for part in parts)
    return f"dyn({' '.join(floats)})"
