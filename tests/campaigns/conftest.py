import os
import pty
import re
import select
import subprocess
import sys

import pytest


class Terminal:
    """The real command on a pseudo-terminal."""

    def __init__(self, words, store):
        self.fd, child = pty.openpty()
        self.process = subprocess.Popen(
            [sys.executable, "-m", "labwarden", *words],
            env={**os.environ, "LABWARDEN_STORE": store, "TERM": "xterm", "COLUMNS": "200"},
            stdin=child,
            stdout=child,
            stderr=child,
            start_new_session=True,
        )
        os.close(child)
        self.raw = b""
        self.seen = 0

    @property
    def text(self):
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.raw.decode(errors="replace")).replace("\r\n", "\n")

    def _read(self):
        assert select.select([self.fd], [], [], 300)[0], self.text
        try:
            chunk = os.read(self.fd, 65536)
        except OSError:
            return False
        self.raw += chunk
        return bool(chunk)

    def reply(self, prompt, keys):
        while (found := self.text.find(prompt, self.seen)) < 0:
            assert self._read(), self.text
        self.seen = found + len(prompt)
        os.write(self.fd, keys.encode())

    def finish(self):
        while self._read():
            pass
        assert "Traceback" not in self.text
        return self.process.wait()


@pytest.fixture
def terminal(store):
    opened = []

    def terminal(*words):
        opened.append(Terminal(words, store))
        return opened[-1]

    yield terminal
    for one in opened:
        one.process.kill()
        one.process.wait()
        os.close(one.fd)


@pytest.fixture
def paste(tmp_path):
    """Runs the commands that a demo printed last, in another folder and with nothing set up."""

    def paste(output):
        elsewhere = tmp_path / "elsewhere"
        elsewhere.mkdir(exist_ok=True)
        commands = re.findall(r"^  (\S.*)$", output.rpartition("To go on:")[2].partition("For the rest")[0], re.M)
        script = " && ".join(commands)
        return subprocess.run(script, shell=True, cwd=elsewhere, env=os.environ, capture_output=True, text=True)

    return paste
