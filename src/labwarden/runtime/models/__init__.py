"""Requests to language models as effects. Only `model`, `chat`, `messages` and `wire` need pydantic-ai.

What we tell a model, such as a correction, becomes part of its next request. So rewording it makes stored runs diverge.
"""
