"""Read models: what a page shows, worked out from the ledger."""
