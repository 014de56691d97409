"""The words in which two texts differ, with a few around them."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterator, Sequence
from typing import Literal

from labwarden.values.wording import plural

#: A piece is in both texts, in one of them, or a remark of ours.
Piece = tuple[Literal["same", "removed", "added", "remark"], str]

_SENTENCES = re.compile(r".+?(?:[.!?,;]\s+|\n|\Z)", re.DOTALL)
_WORDS = re.compile(r"(?:\d+(?:\.\d+)?|\w+|\S)\s*|\s+")
_AROUND, _LONGEST = 40, 400  # characters
_MOST_CHANGES = 12
# difflib takes quadratic time at worst. Past the first size it skips common parts, and past the second it is not asked.
_EXACT, _MOST_PARTS = 300, 5000


def _shared(a: Sequence[str], b: Sequence[str]) -> int:
    return next((n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _pairs(before: str, after: str, splits: Sequence[re.Pattern[str]]) -> Iterator[tuple[str, str]]:
    """Both texts in stretches, each the same or not. Sentences are matched first, and then words."""
    if not (splits and before and after) or before == after:
        yield before, after
        return
    a, b = splits[0].findall(before), splits[0].findall(after)
    head = _shared(a, b)
    tail = _shared(a[head:][::-1], b[head:][::-1])
    start, end = "".join(a[:head]), "".join(a[len(a) - tail :])
    a, b = a[head : len(a) - tail], b[head : len(b) - tail]
    size = max(len(a), len(b))
    yield start, start
    if size > _MOST_PARTS:
        yield "".join(a), "".join(b)
    else:
        for _, i, j, k, m in difflib.SequenceMatcher(None, a, b, autojunk=size > _EXACT).get_opcodes():
            yield from _pairs("".join(a[i:j]), "".join(b[k:m]), splits[1:])
    yield end, end


def _ends(text: str, first: int, last: int) -> str:
    """Its first and last characters, cut between words."""
    if len(text) <= first + last + 10:
        return text
    start, end = text[:first], text[len(text) - last :]
    return f"{start.rpartition(' ')[0] or start} … {end.partition(' ')[2] or end}".lstrip(" " * (not first))


def changed_words(before: str, after: str) -> list[Piece]:
    stretches: list[tuple[str, str]] = []
    for a, b in _pairs(before, after, (_SENTENCES, _WORDS)):
        if stretches and (a == b) == (stretches[-1][0] == stretches[-1][1]):
            stretches[-1] = stretches[-1][0] + a, stretches[-1][1] + b
        elif a or b:
            stretches.append((a, b))
    pieces: list[Piece] = []
    for place, (a, b) in enumerate(stretches[: 2 * _MOST_CHANGES]):
        if a == b:
            pieces.append(("same", _ends(a, _AROUND * (place > 0), _AROUND * (place + 1 < len(stretches)))))
            continue
        space = a[-1:] if a[-1:].isspace() and a[-1:] == b[-1:] else ""
        sides: list[Piece] = [("removed", a.removesuffix(space)), ("added", b.removesuffix(space))]
        pieces += [(kind, _ends(text, _LONGEST // 2, _LONGEST // 2)) for kind, text in sides if text]
        pieces += [("same", space)] * bool(space)
    if more := sum(a != b for a, b in stretches[2 * _MOST_CHANGES :]):
        pieces.append(("remark", f" (and {plural(more, 'more change')})"))
    return pieces
