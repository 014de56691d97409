"""The Scout reads results, logs and notes, and proposes where to look next. It changes nothing."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from labwarden.define.agents import agent
from labwarden.define.tools import tool
from labwarden.errors import BadInput
from labwarden.runtime.effects.notes import cite, reason
from labwarden.team import recording
from labwarden.team.board import Board
from labwarden.team.consulting import Model, advise
from labwarden.team.ranking import rank_texts
from labwarden.team.space import Candidate, Features, Observation, is_number, matrix, plain_features
from labwarden.team.validation import Data
from labwarden.values.files import Source
from labwarden.values.text import read_text

_OUTLYING = 3.5  # modified z-score (Iglewicz and Hoaglin)
_TEXT_FILES = (".md", ".txt", ".rst", ".tex", ".org")
_ALARMING = re.compile(r"\b(error|fatal|warn(ing)?|nan|fail(ed|ure)?|abort(ed)?|exception|timeout)\b", re.IGNORECASE)


class Lead(Data):
    kind: Literal["anomaly", "trend", "log", "gap", "source", "hypothesis"]
    title: str
    why: str
    candidate: Candidate | None = None
    uri: str | None = None
    digest: str | None = None
    """Of the source file's text, as the contract's `pins:` takes it."""


def outliers(values: Sequence[float]) -> dict[int, float]:
    """By position, the robust z-score of each value far from the median."""
    if len(values) < 5:
        return {}
    deviations = np.asarray(values, float) - statistics.median(values)
    spread = np.median(abs(deviations)) / 0.6745 or np.mean(abs(deviations)) * 1.2533
    if spread <= 1e-9 * max(map(abs, values)):
        return {}
    return {n: float(d / spread) for n, d in enumerate(deviations) if abs(d) > _OUTLYING * spread}


def scan_stream(name: str, readings: Sequence[float]) -> list[Lead]:
    """A Mann-Kendall test for a trend, then outliers from the Theil-Sen line if there is one."""
    from scipy import stats

    places = [n for n, value in enumerate(readings) if is_number(value)]
    values, leads = np.array([readings[n] for n in places], float), []
    if missing := sorted(set(range(len(readings))) - set(places)):
        why = f"{len(missing)} reading(s) are not numbers, the first at position {missing[0]}."
        leads.append(Lead(kind="anomaly", title=f"{name} has gaps", why=why))
    residuals = values
    if len(values) >= 8 and np.ptp(values) and (chance := stats.kendalltau(places, values).pvalue) < 0.01:
        some = slice(None, None, len(values) // 1000 + 1)  # the fit compares every pair
        slope = stats.theilslopes(values[some], places[some]).slope
        residuals = (values - slope * np.array(places)).round(12 - int(np.log10(abs(values).max())))
        why = f"It changes by {slope:+.3g} a reading (p = {chance:.2g})."
        leads.append(Lead(kind="trend", title=f"{name} is {'rising' if slope > 0 else 'falling'}", why=why))
    for n, score in sorted(outliers(residuals.tolist()).items(), key=lambda pair: -abs(pair[1]))[:10]:
        why = f"{values[n]:.4g} is {score:+.1f} robust standard deviations from the rest."
        leads.append(Lead(kind="anomaly", title=f"{name} at position {places[n]}", why=why))
    return leads


def scan_log(text: str) -> list[Lead]:
    """Alarming lines, and lines of a rare shape in a log that otherwise repeats itself."""
    lines = [(n, line.strip()) for n, line in enumerate(text.splitlines(), 1) if line.strip()]
    shapes = [" ".join(re.sub(r"[-+]?\d[\d.eE+-]*", "#", line).split()) for _, line in lines]
    counts, leads = Counter(shapes), dict[str, Lead]()
    repeats = len(lines) >= 20 and len(counts) <= len(lines) / 5
    for (number, line), shape in zip(lines, shapes, strict=True):
        if _ALARMING.search(line) or (repeats and counts[shape] == 1 and 1 < number < lines[-1][0]):
            why = f"Seen {counts[shape]} time(s) in {len(lines)} lines, first at line {number}."
            leads.setdefault(shape, Lead(kind="log", title=line[:150], why=why))
    return sorted(leads.values(), key=lambda lead: not _ALARMING.search(lead.title))[:10]


def _farthest(pool: list[list[float]], seen: list[list[float]], count: int) -> list[tuple[int, float]]:
    from scipy.spatial.distance import cdist

    distance, found = cdist(pool, seen).min(axis=1), list[tuple[int, float]]()
    while len(found) < count and distance.max() > 0:
        found.append((row := int(distance.argmax()), float(distance.max())))
        distance = np.minimum(distance, cdist(pool, [pool[row]])[:, 0])
    return found


class Passage(Data):
    source: Source
    """The whole file, so that a pin covers any change to it."""
    line: int
    quote: str


@tool(effect="read", resource="notes")
def search_notes(folder: str, query: str, limit: Annotated[int, Field(ge=1)] = 3) -> list[Passage]:
    """The paragraphs that best match, from the text files under a folder."""
    root = Path(folder).expanduser().resolve()
    files = [f for f in sorted(root.rglob("*")) if f.suffix.lower() in _TEXT_FILES and f.is_file()]
    if not files:
        raise BadInput(f"{folder} has no {', '.join(_TEXT_FILES)} file. Convert PDFs first, as with pdftotext.")
    passages = []
    for file in (file for file in files if file.resolve().is_relative_to(root)):  # a link must not lead outside
        source = Source(file.as_uri(), text := read_text(file), file.name)
        for paragraph in re.finditer(r"(?:.*\S.*(?:\n|\Z))+", text):
            line = text.count("\n", 0, paragraph.start()) + 1
            passages.append(Passage(source=source, line=line, quote=paragraph[0].strip()))
    return [passages[n] for n, _ in rank_texts(query, [passage.quote for passage in passages])[:limit]]


async def _gaps(candidates: Sequence[Candidate], seen: Sequence[Observation], features: Features) -> list[Lead]:
    tried = {observation.name for observation in seen}
    pool = [candidate for candidate in candidates if candidate.name not in tried]
    names, rows = matrix([*pool, *seen], features)
    if not (pool and seen and names):
        return []
    why = "Nothing near it has been tried: the closest result is {:.2f} away, with each feature scaled to 1."
    found = await recording.compute("gaps", _farthest, rows[: len(pool)], rows[len(pool) :], 2)
    return [Lead(kind="gap", title=pool[n].name, why=why.format(far), candidate=pool[n]) for n, far in found]


@agent(role="scout")
async def scout(
    *,
    observations: Sequence[Observation] = (),
    candidates: Sequence[Candidate] = (),
    streams: dict[str, list[float]] | None = None,
    log: str = "",
    notes: str | None = None,
    query: str = "",
    anomalies: Sequence[Lead] = (),
    board: str | None = None,
    features: Features = plain_features,
    model: Model | None = None,
) -> list[Lead]:
    """Leads from whatever it is given, posted to `board` if one is named. `anomalies` are the Analyst's."""
    leads = [*anomalies, *scan_log(log), *await _gaps(candidates, observations, features)]
    for name, readings in (streams or {}).items():
        leads += await recording.compute("scan", scan_stream, name, readings)
    for found in await search_notes(notes, query) if notes else ():
        source = await cite(found.source, found.quote)
        title = f"{source.title}, line {found.line}"
        leads.append(Lead(kind="source", title=title, why=found.quote, uri=source.uri, digest=source.digest))
    if leads:
        task = "Suggest up to three hypotheses that these leads are worth testing for, a sentence each."
        ideas = await advise(model, "scout", task, list[str], [f"{lead.title}: {lead.why}" for lead in leads]) or []
        why = "A model suggested this from the other leads."
        leads += [Lead(kind="hypothesis", title=idea[:200], why=why) for idea in ideas[:3] if idea.strip()]
    reason(f"Found {len(leads)} lead(s).", retrieved=[lead.uri for lead in leads if lead.uri])
    for lead in leads if board else ():
        args, tags = (lead.candidate.args, lead.candidate.tags) if lead.candidate else (None, [])
        await Board(str(board)).post(lead.title[:200], args=args, tags=tags, why=f"{lead.kind}: {lead.why}")
    return leads
