import time

import pytest


@pytest.fixture
def later(monkeypatch):
    """Moves this process's clock on, to this many seconds ahead."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)
