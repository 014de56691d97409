"""What an agent can do besides calling tools, agents and models."""
