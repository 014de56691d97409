"""One TypedDict for each kind of record, as docs/ledger-format.md specifies them.

Only the tags are required: a record is written without its header, and an older one lacks the newer fields.
"""
