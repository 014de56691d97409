"""Okapi BM25, for the Scout's search of notes and the Archivist's search of the record."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Sequence

_FILLER = re.compile("a|and?|are|at|did|does|happen(ed)?|how|i[nst]|o[fn]|the|to|was|we|were|wh(at|en|ich|o|y)|with")


def words(text: str) -> list[str]:
    found = re.findall(r"[^\W_]+(?:\.\d*[1-9])?", text.casefold())
    return [re.sub(r"(?<=[a-z]{3})(ing|ed|s)$", "", word) for word in found if not _FILLER.fullmatch(word)]


def rank_texts(query: str, texts: Sequence[str]) -> list[tuple[int, float]]:
    """The position and score of each text that has a word of the query, best first."""
    wanted, counts = set(words(query)), [Counter(words(text)) for text in texts]
    usual = sum(count.total() for count in counts) / max(len(counts), 1) or 1
    holding = {word: sum(word in count for count in counts) for word in wanted}
    rarity = {word: math.log(1 + (len(texts) - n + 0.5) / (n + 0.5)) for word, n in sorted(holding.items())}
    scores = [
        sum(rarity[w] * count[w] * 2.2 / (count[w] + 1.2 * (0.25 + 0.75 * count.total() / usual)) for w in rarity)
        for count in counts
    ]
    return sorted(((n, score) for n, score in enumerate(scores) if score), key=lambda pair: -pair[1])
