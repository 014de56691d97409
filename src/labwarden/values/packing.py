"""Large values leave their record and are stored once, by content.

A long list becomes a chain of links, each naming the one before. A list that grows from call to call, such
as a conversation, then shares all its earlier links.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

from labwarden.values.canonical import TAG, Json, Row, parse_stored, stored_text, text_digest

LARGE = 2048  # characters of JSON
_LINK = 512

Blobs = dict[str, str]
FetchBlob = Callable[[str], str]


class Conversation:
    """An immutable list of encoded messages. Adding one hashes only that one, however long the list is."""

    __slots__ = ("_earlier", "_link", "_message", "head", "length")

    def __init__(self) -> None:
        self._earlier: Conversation | None = None
        self._message: Json = None
        self._link = ""
        self.head: str | None = None
        self.length = 0

    def plus(self, message: Json) -> Conversation:
        longer = Conversation()
        longer._earlier, longer._message, longer.length = self, message, self.length + 1
        longer._link = _link_text(self.head, [stored_text(message)])
        longer.head = text_digest(longer._link)
        return longer

    def _newest_first(self) -> Iterator[Conversation]:
        node = self
        while node._earlier is not None:
            yield node
            node = node._earlier

    def __iter__(self) -> Iterator[Json]:
        yield from [node._message for node in self._newest_first()][::-1]

    def __len__(self) -> int:
        return self.length

    def encoded(self) -> EncodedConversation:
        encoded = EncodedConversation({TAG: "chain", "head": self.head, "tail": []})
        encoded.conversation = self
        return encoded

    def add_links(self, blobs: Blobs, is_stored: Callable[[str], bool]) -> None:
        for node in self._newest_first():
            assert node.head is not None
            if node.head in blobs or is_stored(node.head):
                break
            blobs[node.head] = node._link


class EncodedConversation(Row):
    conversation: Conversation


def _link_text(before: str | None, items: list[str]) -> str:
    return f'{{"$":"chain","head":{stored_text(before)},"tail":[{",".join(items)}]}}'


def pack(encoded: Json, blobs: Blobs, is_stored: Callable[[str], bool]) -> Json:
    """The value with its large parts replaced by digests. The parts are added to `blobs`."""

    def keep(text: str) -> str:
        name = text_digest(text)
        if not is_stored(name):
            blobs[name] = text
        return name

    def chain(items: list[Json]) -> Json:
        head, waiting, size = None, list[str](), 0
        for item in items:
            waiting.append(stored_text(item))
            size += len(waiting[-1])
            if size >= _LINK:
                head, waiting, size = keep(_link_text(head, waiting)), [], 0
        return {TAG: "chain", "head": head, "tail": items[len(items) - len(waiting) :]}

    def shrink(value: Json) -> Json:
        if isinstance(value, EncodedConversation):
            value.conversation.add_links(blobs, is_stored)
            return value
        if isinstance(value, dict) and value.get(TAG) in (None, "object"):
            value = {key: shrink(item) for key, item in value.items()}
        if not isinstance(value, dict | list | str) or len(text := stored_text(value)) <= LARGE:
            return value
        if isinstance(value, list) and isinstance(value[0], dict | str):
            return chain(value)
        return {TAG: "blob", "digest": keep(text)}

    return shrink(encoded)


def unpack(packed: Json, fetch: FetchBlob) -> Json:
    if isinstance(packed, list):
        return [unpack(item, fetch) for item in packed]
    if not isinstance(packed, dict):
        return packed
    tag = packed.get(TAG)
    if tag == "blob":
        return unpack(parse_stored(fetch(packed["digest"])), fetch)
    if tag == "chain":
        links, head = [packed["tail"]], packed["head"]
        while head is not None:
            link = parse_stored(fetch(head))
            links.append(link["tail"])
            head = link["head"]
        return [item for link in reversed(links) for item in link]
    return {key: unpack(item, fetch) for key, item in packed.items()}


def references(packed: Json) -> Iterator[str]:
    """The digests that a record, or a blob, names directly."""
    if isinstance(packed, dict):
        if packed.get(TAG) in ("blob", "chain") and (name := packed.get("digest") or packed.get("head")):
            yield name
        packed = list(packed.values())
    if isinstance(packed, list):
        for item in packed:
            if isinstance(item, dict | list):
                yield from references(item)
