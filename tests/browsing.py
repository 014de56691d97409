"""Chromium from PATH, for the console's tests and benchmark. It is kept off the network."""

import shutil

MISSING = "Chromium is not on PATH, so no browser tested the console. Install `chromium-headless-shell`."
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chromium():
    """The headless shell comes first: it is the same engine, and builds no windows around its pages."""
    names = ["chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"]
    return next(filter(None, map(shutil.which, names)), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=_FLAGS)
