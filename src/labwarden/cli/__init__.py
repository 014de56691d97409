"""The `labwarden` command: a thin front over `Lab`, with one module per group of commands."""

from labwarden.cli.app import main

__all__ = ["main"]
