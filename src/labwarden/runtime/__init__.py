"""Tools, agents, and the one path that every effect takes."""
