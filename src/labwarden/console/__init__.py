"""The lab in a browser, and its HTTP API. It is a front over `Lab`, and holds no rules."""

from labwarden.console.server import Console

__all__ = ["Console"]
