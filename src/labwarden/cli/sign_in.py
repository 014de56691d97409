"""Gets the person at this terminal into a console."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING

from labwarden.cli.output import say

if TYPE_CHECKING:
    from labwarden.console.server import Console


def _has_screen() -> bool:
    """Without one, Python would open a text browser in this terminal."""
    local = sys.platform == "darwin" or "DISPLAY" in os.environ or "WAYLAND_DISPLAY" in os.environ
    return local and "SSH_CONNECTION" not in os.environ


def has_keyboard() -> bool:
    """A job in the background would be suspended if it read from its terminal."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:  # it is no terminal, or not ours
        return False


def offer_link(console: Console, browser: bool = True) -> None:
    import webbrowser

    say(f"Open this link, which signs you in once:\n\n    {console.link()}\n")
    say(f"From another machine, first run: ssh -L {console.port}:127.0.0.1:{console.port} {os.uname().nodename}")
    if browser and has_keyboard() and _has_screen():
        # A link on a command line could be read by other accounts, so the browser gets it from a file.
        webbrowser.open(console._link_file().as_uri())
