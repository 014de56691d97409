"""Runs that are made to find something out. `debug` has what they play and how they are read."""
