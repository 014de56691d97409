"""The six roles. Each works by a numerical method, and takes a `model=` that can add to it."""
