"""The causal graph of a run."""
