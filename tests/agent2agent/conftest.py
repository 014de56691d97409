import json
import threading
from pathlib import Path

import pytest
from agent2agent.wire import PROVIDER, Caller

import labwarden as lw
from labwarden.connect.a2a.server.app import Server


def first_caller(about):
    caller = Caller(about["url"], about["token_file"] and Path(about["token_file"]).read_text())
    caller.about = about
    return caller


@pytest.fixture
def serve(lab, write):
    """Serves agents from a thread, and gives a caller that has every scope."""
    running = []

    def serve(settings=None, target=PROVIDER, lab=lab, port=0):
        server = Server(lab._access, str(target), "127.0.0.1", port, settings and write("a2a.yaml", settings), None)
        thread = threading.Thread(target=server.serve, args=(lambda about: None,), daemon=True)
        thread.start()
        caller = first_caller(server.about)
        caller.stop = lambda: (server.stop(), thread.join(60))
        running.append(caller)
        return caller

    yield serve
    for caller in running:
        caller.http.close()
        caller.stop()


@pytest.fixture
def serve_process(cli):
    """The real command, so that it can be killed."""

    def serve_process(*words, target=PROVIDER, port=0):
        process, text = cli.start("serve", target, "--port", port, "--json", *words), ""
        while not text.endswith("\n}\n"):
            line = process.stdout.readline()
            assert line, process.stderr.read()
            text += line
        caller = first_caller(json.loads(text))
        caller.process, caller.port = process, int(caller.url.rpartition(":")[2])
        return caller

    return serve_process


@pytest.fixture
def other_lab(tmp_path):
    """The provider's lab, where the test's own lab is the caller."""
    with lw.Lab(store=tmp_path / "other-lab") as lab:
        yield lab
