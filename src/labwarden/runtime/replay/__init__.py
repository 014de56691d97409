"""The agents' side of a run: their private loop, the calls that they make, and a fork's reuse."""
