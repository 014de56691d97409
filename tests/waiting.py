import time


def until(condition, seconds=60):
    """Poll until the condition gives something true, and return that. The limit only guards against a hang."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return found
