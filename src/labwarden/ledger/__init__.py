"""The signed ledger: records, keys, stores, and verification."""
