"""Keeps a rehearsal off the network and out of the user's files."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import FrameType
from typing import Any

BUBBLEWRAP, GUARD = "bubblewrap", "python guard"
GUARD_WARNING = (
    "bubblewrap is not usable here, so only a Python guard stood between the workflow and this machine. "
    "It stops accidents, but not compiled code or a determined program. Install bubblewrap for real isolation."
)

_SOCKET_FOLDERS = ("/tmp", "/var/tmp", "/run")  # a read-only mount does not stop a connection to a socket file
_NETWORK = ("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg")
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr", "socket.getnameinfo")
_PROGRAMS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "os.kill", "os.killpg")
#: By event: for each path that it changes, its place among the arguments and that of its folder's descriptor.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.mkdir": [(0, 2)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(0, 2), (1, 3)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
    "os.chmod": [(0, 2)],
    "os.chown": [(0, 3)],
    "os.utime": [(0, 3)],
    "shutil.rmtree": [(0, None)],
    "sqlite3.connect": [(0, None)],
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def bubblewrap(scratch: Path, needed: Iterable[Path], hidden: Path | None, network: bool) -> list[str] | None:
    """The words that go before a command to isolate it, or None if bubblewrap is absent or cannot work here."""
    if (program := shutil.which("bwrap")) is None:
        return None
    words = [program, "--unshare-all", *(["--share-net"] if network else []), "--die-with-parent", "--new-session"]
    words += ["--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    emptied = [folder for folder in _SOCKET_FOLDERS if os.path.isdir(folder)]
    for folder in emptied:
        words += ["--tmpfs", folder]
    kept = sorted({os.path.realpath(path) for path in (*needed, Path("/etc/resolv.conf"))})
    for path in kept:
        if any(Path(path).is_relative_to(folder) for folder in emptied):
            words += ["--ro-bind-try", path, path]
    if hidden is not None and hidden.is_dir():  # the lab's keys and secrets; tools' old work folders stay readable
        real = hidden.resolve()
        words += ["--tmpfs", str(real)]
        for path in (str(real / "work"), *(path for path in kept if Path(path).is_relative_to(real))):
            words += ["--ro-bind-try", path, path]
    words += ["--bind", str(scratch), str(scratch), "--chdir", os.getcwd(), "--"]
    return words if subprocess.run([*words, "true"], capture_output=True).returncode == 0 else None


class Guard:
    """An audit hook. Under bubblewrap it only names what was tried; without, it is all the isolation there is."""

    def __init__(self, scratch: Path, allows_programs: bool, may_connect: Callable[[], bool] | None) -> None:
        self._scratch = os.path.realpath(scratch)
        self._allows_programs = allows_programs
        self._may_connect = may_connect
        self.blocked: list[str] = []
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            if arguments[2] & _WRITING:
                self._check_path(arguments[0], None)
        elif event in _CHANGES:
            for place, folder in _CHANGES[event]:
                if not (event == "os.mkdir" and os.path.isdir(arguments[0])) and arguments[place] != ":memory:":
                    self._check_path(arguments[place], None if folder is None else arguments[folder])
        elif event in _NETWORK and not (self._may_connect and self._may_connect()):
            self._block(f"use the network ({arguments[1]})")
        elif event in _LOOK_UPS and self._may_connect is None:
            self._block(f"use the network ({arguments[0]})")
        elif event in _PROGRAMS and not self._allows_programs:
            self._block(f"run or signal a program ({arguments[0]})")

    def _check_path(self, path: int | str | bytes, folder: int | None) -> None:
        if isinstance(path, int):
            return
        inside = f"/proc/self/fd/{folder}" if folder not in (None, -1) else ""
        if inside and not os.path.exists(inside):
            return  # with no /proc, the walk that opened this folder was checked instead
        real = os.path.realpath(os.path.join(inside, os.fsdecode(path)))
        if real != os.devnull and not Path(real).is_relative_to(self._scratch):
            self._block(f"write to {real}")

    def _block(self, what: str) -> None:
        frame: FrameType | None = sys._getframe()
        while frame is not None and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        if frame is None:  # libraries probe the machine as they load, which is nothing to report
            self.blocked.append(what)
        raise PermissionError(f"A rehearsal may not {what}.")
