"""Requests to language models as effects. `call`, `prices` and `schema` serve any library; the rest need pydantic-ai."""
