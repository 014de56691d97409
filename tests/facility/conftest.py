from pathlib import Path

import pytest
from fleet import Fleet
from postgres_server import Postgres


@pytest.fixture
def fleet(store, tmp_path):
    fleet = Fleet(store, tmp_path)
    yield fleet
    fleet.close()
    for worker in fleet.workers:
        print(worker.text)  # pytest shows it if the test failed


@pytest.fixture
def own_server(postgres):
    """A server that the test may stop."""
    server = Postgres()
    yield server
    server.close()


@pytest.fixture
def lines():
    """What tools have appended to a file: the world's own account of what happened."""
    return lambda name: Path(name).read_text().splitlines() if Path(name).exists() else []
