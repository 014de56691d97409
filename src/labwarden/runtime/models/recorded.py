"""Reads a model's request from its record."""

from __future__ import annotations

from labwarden.ledger.records import Fields
from labwarden.runtime.journal import Journal
from labwarden.values.canonical import TAG, parse_stored
from labwarden.values.decoding import plain


def latest_turn(journal: Journal, entry: Fields) -> Fields:
    """The arguments, with `messages` from the model's last reply on. Each request repeats all the earlier ones."""
    args = entry["args"]
    args = parse_stored(journal.store.blob(args["digest"])) if args.get(TAG) == "blob" else args
    link, messages = args["messages"], list[Fields]()
    while link["head"] and not (messages and messages[-1]["role"] == "assistant"):
        link = parse_stored(journal.store.blob(link["head"]))
        messages += link["tail"]  # a conversation has one message a link
    turn: Fields = plain(journal.unpack({**args, "messages": messages[::-1]}))
    return turn
