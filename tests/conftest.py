import gc
import json
import os
import signal
import subprocess
import sys
import textwrap
from dataclasses import dataclass

import postgres_server
import pytest
import warm
from hypothesis import HealthCheck, settings

import labwarden as lw

ON_BOTH_STORES = ("core", "trust", "facility")

# A suite started in the background ignores Ctrl-C, and so would the commands that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)

# The cores are busy with other tests, so a numerical library's threads would only spin.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
warm.install()

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported lasts to the end, so looking for garbage in it, now or later, is wasted."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch, request):
    """Each test works in an empty folder, with none of the developer's settings."""
    for name in [name for name in os.environ if name.startswith("LABWARDEN_") and "TEST" not in name]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("LABWARDEN_HOME", str(tmp_path / ".home"))
    monkeypatch.chdir(tmp_path)
    if request.node.get_closest_marker("cold"):
        monkeypatch.setenv("LABWARDEN_TEST_COLD", "1")


def pytest_generate_tests(metafunc):
    """Tests in these folders run once on each store. LABWARDEN_TEST_STORES=sqlite or postgres picks one."""
    if "store" in metafunc.fixturenames and metafunc.definition.path.parent.name in ON_BOTH_STORES:
        kinds = os.environ.get("LABWARDEN_TEST_STORES", "sqlite,postgres").split(",")
        for only in ("sqlite", "postgres"):
            if metafunc.definition.get_closest_marker(f"{only}_only"):
                kinds = [only]
        metafunc.parametrize("store_kind", kinds)


@pytest.fixture(scope="session")
def needs():
    """`needs(found, why)` skips a test whose program is absent, except in CI, where nothing may be skipped."""

    def needs(found, why):
        if not found:
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(why)

    return needs


@pytest.fixture(scope="session")
def postgres(needs):
    """One server for all tests. Each takes a schema of its own with `postgres.url()`."""
    needs(postgres_server.programs(), postgres_server.MISSING)
    server = postgres_server.Postgres()
    yield server
    server.close()


@pytest.fixture
def store_kind():
    return "sqlite"


@pytest.fixture
def store(store_kind, tmp_path, request):
    """Where the test's lab is kept."""
    return request.getfixturevalue("postgres").url() if store_kind == "postgres" else str(tmp_path / ".labwarden")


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
