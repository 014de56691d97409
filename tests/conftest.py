import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

import labwarden as lw

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    """Each test works in an empty folder, with none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith("LABWARDEN_") and "TEST" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    """Where the test's lab is kept."""
    return str(tmp_path / ".labwarden")


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def make_lab(store, write):
    """`make_lab(yaml)` writes contract.yaml, adding its version line, and opens the test's lab."""
    opened = []

    def make_lab(contract=None, **options):
        path = contract and write("contract.yaml", "version: 1\n" + textwrap.dedent(contract).lstrip("\n"))
        opened.append(lw.Lab(contract=path, store=store, **options))
        return opened[-1]

    yield make_lab
    for lab in opened:
        lab.close()


@pytest.fixture
def lab(make_lab):
    return make_lab()


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(store):
    """Runs the real command on the test's lab. `cli.start` leaves it running."""
    started = []

    def start(*words, env=None):
        process = subprocess.Popen(
            [sys.executable, "-m", "labwarden", *map(str, words)],
            env={**os.environ, "LABWARDEN_STORE": store, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        started.append(process)
        return process

    def cli(*words, env=None, stdin=""):
        process = start(*words, env=env)
        out, err = process.communicate(stdin, timeout=300)
        assert "Traceback" not in err, err
        return Ended(process.returncode, out, err)

    cli.start = start
    yield cli
    for process in started:
        if process.poll() is None:
            process.kill()
            process.wait()
