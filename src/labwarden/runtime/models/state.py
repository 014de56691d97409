"""A provider's whole responses, reasoning and all. Each is a blob that nothing reads but a later request."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from labwarden.ledger.recorder import Recorder
from labwarden.values.canonical import Json, digest, parse_stored, stored_text
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

#: In the metadata of a reply that a framework holds, the key of its call's path.
PATH = "labwarden_path"
_REASONING_FIELD = re.compile(r"^(content|text|data)$|think|reasoning|signature|encrypted")
_QUOTABLE = re.compile(r"[\w .,/+=-]{12,40}", re.ASCII)  # reads the same however a server escapes it


class ProviderState:
    """For one request. `known` has the blobs of the run's replies so far, by their calls' paths."""

    def __init__(self, recorder: Recorder, known: dict[str, str], model: str) -> None:
        self._recorder, self.known, self._model = recorder, known, model
        self._recalled: list[tuple[Json, Json]] = []
        self._ids: dict[str, str] = {}

    def _stamp(self, said: Json) -> str:
        """A response goes back only to the model that gave it, and only if the agent has not changed what it said."""
        return digest([self._model, self._recorder.redact(encode(said))])

    def keep(self, said: Json, whole: Json) -> str:
        kept = {"stamp": self._stamp(said), "response": self._recorder.redact(encode(whole))}
        return self._recorder.keep(stored_text(kept))

    def recall(self, path: str | None, said: Json) -> Json:
        """The whole response that the call at `path` got, or None."""
        if path not in self.known:
            return None
        kept = parse_stored(self._recorder.journal.store.blob(self.known[path]))
        if kept["stamp"] != self._stamp(said):
            return None
        self._recalled.append((said, kept["response"]))
        return decode(kept["response"])

    def choose_ids(self, ours: Sequence[str], theirs: Sequence[str]) -> Sequence[str]:
        """Reasoning may name a tool call by the model's own id, so those go back unless one is empty or repeated."""
        chosen = theirs if len(set(theirs) - {"", *self._ids.values()}) == len(ours) else ours
        self._ids.update(zip(ours, chosen, strict=True))
        return chosen

    def id_as_sent(self, ours: str) -> str:
        return self._ids.get(ours, ours)

    def withhold(self, error: str) -> str:
        """A server may quote the request that it rejects. The message is cut where reasoning could begin."""
        clues = (clue for said, whole in self._recalled for clue in _clues(whole) if clue not in str(said))
        start = min((error.index(clue) for clue in clues if clue in error), default=None)
        if start is None:
            return error
        return error[: max(error.rfind(mark, 0, start) for mark in "{[:") + 1] + " … (it goes on to quote reasoning)"


def _clues(value: Json, field: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        yield from (
            clue for key, item in value.items() for clue in _clues(item, field if "signature" in field else key)
        )
    elif isinstance(value, list):
        yield from (clue for item in value for clue in _clues(item, field))
    elif isinstance(value, str) and _REASONING_FIELD.search(field) and (found := _QUOTABLE.search(value)):
        yield found.group()
