import json
import shutil
from pathlib import Path

import first_format
import pytest

import labwarden as lw

FIXTURE = Path(__file__).with_name("format-1")
EXPECTED = json.loads((FIXTURE / "expected.json").read_text())


@pytest.fixture
def old(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "old")
    (folder / "signing.key").chmod(0o600)  # git does not keep this
    first_format.executed.clear()
    with lw.Lab(store=folder, token=EXPECTED["token"]) as lab:
        yield lab
