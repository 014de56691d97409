"""`labwarden demo`: plays an example campaign in a terminal."""

from labwarden.cli.demo.player import Demo

__all__ = ["Demo"]
