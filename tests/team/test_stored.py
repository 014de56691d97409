"""The team's classes are named in people's records, and their fields are in the digests that a resume compares."""

import dataclasses
import subprocess
import sys
from pathlib import Path

from labwarden import team
from labwarden.values import classes
from labwarden.values.encoding import encode

RECORD = Path(__file__).with_name("stored.txt")


def stored_classes():
    for cls, name in sorted(classes._fixed_names.items(), key=lambda pair: pair[1]):
        fields = cls.__dataclass_fields__ if dataclasses.is_dataclass(cls) else cls.model_fields
        if name.startswith("labwarden.team:"):
            yield f"{name} {' '.join(fields)}".rstrip()


def test_their_names_and_fields_are_the_recorded_ones():
    assert list(stored_classes()) == RECORD.read_text().splitlines()


def test_a_process_that_has_not_imported_the_team_finds_a_class_by_its_stored_name():
    encoded = encode(team.Nudge(penalize=["x > 1"]))
    assert encoded["v"]["penalize"][0]["class"] == "labwarden.team:Penalty"
    code = f"from labwarden.values.decoding import decode; print(decode({encoded!r}, may_import=True).penalize[0])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "x above 1\n"
