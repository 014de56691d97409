"""What the ledger tells about a run: its causal graph, its exports, and how the collaboration went."""
