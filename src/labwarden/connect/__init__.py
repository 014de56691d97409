"""Fronts and adapters for the agents that people already have: A2A, MCP and agent frameworks."""
