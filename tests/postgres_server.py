"""A throw-away PostgreSQL server on a loopback port, for tests and benchmarks. It works as root too."""

import contextlib
import glob
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

MISSING = "PostgreSQL's server is not installed (Debian: postgresql; conda-forge: postgresql)"


def programs():
    """The folder that holds initdb and postgres, or None."""
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)]
    return next((Path(path).resolve().parent for path in found if path), None)


def free_port():
    """Below the range that outgoing connections draw from, so that none takes it while a server restarts."""
    while True:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port := 12000 + secrets.randbelow(20000)))
            return port


class Postgres:
    """Without `durable` it skips fsync, which only matters if the machine itself goes down."""

    def __init__(self, durable=False):
        self.password = secrets.token_hex(12)
        self.port = free_port()
        self._bin = programs()
        self._durable = durable
        self.folder = Path(tempfile.mkdtemp(prefix="labwarden-pg-", dir="/tmp"))  # another account must reach it
        (self.folder / "password").write_text(self.password)
        self._account = {"cwd": self.folder}
        if os.geteuid() == 0:  # the server refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._account |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self.folder, self.folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        options = ["--username=admin", "--pwfile=password", "--auth=password", "--no-sync", "--no-locale", "-E", "UTF8"]
        subprocess.run([self._bin / "initdb", *options, "data"], check=True, capture_output=True, **self._account)
        self.start()
        with self.connect_as_admin() as admin:  # labs get by with the rights that docs/deploy.md asks for
            admin.execute(f"CREATE ROLE lab LOGIN PASSWORD '{self.password}'; ALTER DATABASE postgres OWNER TO lab")

    def url(self, schema=None):
        """With no schema named, that of a lab that does not exist yet."""
        schema = schema or f"lab_{secrets.token_hex(6)}"
        return f"postgresql://lab:{self.password}@127.0.0.1:{self.port}/postgres?schema={schema}"

    def connect(self, url=None):
        """A plain connection, to the schema of `url`."""
        import psycopg

        base, _, schema = (url or self.url("public")).partition("?schema=")
        return psycopg.connect(base, autocommit=True, options=f"-c search_path={schema}")

    def connect_as_admin(self):
        return self.connect(self.url("public").replace("//lab:", "//admin:"))

    def start(self):
        import psycopg

        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings |= {"fsync": "on" if self._durable else "off", "max_connections": 200}
        command = [self._bin / "postgres", "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
        with open(self.folder / "log", "ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._account)
        while self._process.poll() is None:
            try:
                return self.connect_as_admin().close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise RuntimeError(f"PostgreSQL did not start:\n{(self.folder / 'log').read_text()}")

    def stop(self):
        """As a crash would: no checkpoint and no goodbye."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def close(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
