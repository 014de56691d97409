"""Chromium from PATH, for the console's tests and benchmark. It is kept off the network."""

import shutil

MISSING = "Chromium is not on PATH, so the console was not tested in a browser. Install `chromium`."
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)


def launch(playwright):
    return playwright.chromium.launch(executable_path=chromium(), args=_FLAGS)
