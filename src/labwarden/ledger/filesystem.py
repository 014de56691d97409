"""What the SQLite store needs to know of the file system under it: its kind, and its locks."""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from labwarden.errors import StoreError

# SQLite's write-ahead log needs shared memory, which hosts that share these file systems do not have.
_SHARED = re.compile(r"nfs|lustre|gpfs|cifs|smb|beegfs|ceph|gluster|panfs|afs|wekafs|dvs|9p|virtiofs|fuse\.")
_LOCAL_LOCKS = {
    "nolock",
    "localflock",
    "noflock",
    "local_lock=all",
    "local_lock=posix",
    "local_lock=flock",
    "nobrl",
}

_held: set[FileLock] = set()


def mount_table() -> list[tuple[str, str, list[str]]]:
    """Each mount's point, type and options."""
    try:
        rows = [line.split() for line in Path("/proc/self/mounts").read_text(errors="replace").splitlines()]
        return [(row[1].replace("\\040", " "), row[2], row[3].split(",")) for row in rows]
    except OSError:
        listing = subprocess.run(["/sbin/mount"], capture_output=True, text=True, check=False).stdout
        found = re.findall(r" on (.+) \((\w+)(.*)\)", listing)
        return [(point, kind, options.split(", ")) for point, kind, options in found]


def is_shared(folder: Path) -> bool:
    """Refuses a shared file system whose locks do not reach other hosts."""
    real = folder.resolve()
    mounts = [mount for mount in reversed(mount_table()) if real.is_relative_to(mount[0])]
    _, kind, options = max(mounts, key=lambda mount: len(mount[0]), default=("", "", []))
    if not _SHARED.match(kind):
        return False
    if unsafe := _LOCAL_LOCKS.intersection(options):
        raise StoreError(
            f"{folder} is on {kind}, mounted with {unsafe.pop()}, so two hosts could corrupt the store. "
            "Set LABWARDEN_STORE to a folder on a local disk, or to a PostgreSQL URL."
        )
    return True


class FileLock:
    """The kernel frees it only when its holder lets go or dies."""

    proves_death = True

    def __init__(self, descriptor: int) -> None:
        self._descriptor: int | None = descriptor
        _held.add(self)

    def release(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            _held.discard(self)
            os.close(descriptor)


class Turnstile(FileLock):
    """A lock on a folder that is taken and given back many times, each for two system calls."""

    def __init__(self, folder: Path) -> None:
        super().__init__(os.open(folder, os.O_RDONLY))

    def enter(self, patience: float) -> bool:
        deadline = time.monotonic() + patience
        while self._descriptor is not None:
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.001)
        return True

    def leave(self) -> None:
        if self._descriptor is not None:
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)


def take_lock(path: Path, only_looking: bool = False) -> FileLock | None:
    try:
        path.parent.mkdir(exist_ok=True)
        lock = FileLock(descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    except OSError as error:
        raise StoreError(f"Cannot make {path}: {error.strerror}. Check the disk and permissions.") from None
    # Somebody who is only looking holds the lock for an instant, so a taker tries a few times.
    for _ in range(1 if only_looking else 5):
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if only_looking else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            return lock
        except BlockingIOError:
            time.sleep(0 if only_looking else 0.01)
        except OSError as error:
            lock.release()
            raise StoreError(
                f"The file system under {path.parent} has no locks ({error.strerror}). "
                "Set LABWARDEN_STORE to a folder on a local disk, or to a PostgreSQL URL."
            ) from None
    lock.release()
    return None


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    look = take_lock(path, only_looking=True)
    if look is not None:
        look.release()
    return look is None


@contextlib.contextmanager
def waiting_for(path: Path) -> Iterator[None]:
    with path.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _drop_inherited_locks() -> None:
    """A forked helper that outlives us must not keep our runs from being resumed."""
    for lock in list(_held):
        lock.release()


os.register_at_fork(after_in_child=_drop_inherited_locks)
