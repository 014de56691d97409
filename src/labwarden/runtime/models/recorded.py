"""Reads a model's request from its record."""

from __future__ import annotations

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed
from labwarden.values.canonical import TAG, Json, Row, parse_stored
from labwarden.values.decoding import plain


def _arguments(journal: Journal, entry: Mixed) -> Row:
    args: Row = entry["args"]
    args = parse_stored(journal.store.blob(args["digest"])) if args.get(TAG) == "blob" else args
    return {"messages": {"head": None}, **args}  # a request that could not be encoded is refused, and has none


def whole_request(journal: Journal, entry: Mixed, known: dict[str | None, list[Row]]) -> Row:
    """`known` gathers conversations by their last link, so that many requests of one read each message once."""
    args, added = _arguments(journal, entry), list[Row]()
    head = last = args["messages"]["head"]
    while head and head not in known:
        link = parse_stored(journal.store.blob(head))
        head, added = link["head"], added + plain(link["tail"])
    known[last] = known.get(head, []) + added[::-1]
    return {**plain(journal.unpack({**args, "messages": []})), "messages": known[last]}


def latest_turn(journal: Journal, entry: Mixed) -> Row:
    """The arguments, with `messages` from the model's last reply on. Each request repeats all the earlier ones."""
    args = _arguments(journal, entry)
    link, messages = args["messages"], list[Row]()
    while link["head"] and not (messages and messages[-1]["role"] == "assistant"):
        link = parse_stored(journal.store.blob(link["head"]))
        messages += link["tail"]  # a conversation has one message a link
    turn: Row = plain(journal.unpack({**args, "messages": messages[::-1]}))
    return turn


def prompts_of(turn: Row) -> list[Json]:
    """What the agent's own code added to the conversation."""
    asked = (message for message in turn["messages"] if message["role"] not in ("system", "assistant", "tool"))
    return [{"text": one["content"], "files": one["files"]} if "files" in one else one["content"] for one in asked]
