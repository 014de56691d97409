"""The specification, the types and what is really stored say the same."""

import re
import shutil
from pathlib import Path
from typing import get_args

import pytest
from record_types import misfits_of, records_in

from labwarden.ledger.kinds.lab import LabRecord
from labwarden.ledger.kinds.parts import Header, tags_of
from labwarden.ledger.kinds.run import IntentRecord, Note, NoticeRecord, RunRecord

ROOT = Path(__file__).parents[2]
SPECIFICATION = (ROOT / "docs/ledger-format.md").read_text()
#: The journal adds these.
NEVER_STORED = {"reused", "attempts", "requests", "unfinished"}


def names(text):
    return set(re.findall(r"`([a-z][\w-]*)`", text))


def section(page, anchor):
    text = (ROOT / "docs" / (page or "ledger-format.md")).read_text()
    parts = re.split(r"^#+ (.*)\n", text, flags=re.MULTILINE)
    return next(body for title, body in zip(parts[1::2], parts[2::2], strict=True) if slug(title) == anchor)


def slug(title):
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


def paragraph(lead):
    return SPECIFICATION.partition(f"**{lead}**")[2].partition("\n\n")[0]


def table(anchor, heading):
    """By tag, the cell that lists its fields."""
    rows = section("", anchor).partition(f"| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return {tag: row.split("|")[3] for row in rows for tag in names(row.split("|")[1])}


RUN, NOTES, LAB = table("a-runs-chain", "Kind"), table("a-runs-chain", "Type of note"), table("the-lab-chain", "Kind")
TABLES = [
    (RUN, [kind for kind in get_args(RunRecord) if kind not in get_args(Note)], "kind"),
    (NOTES, get_args(Note), "type"),
    (LAB, [kind for kind in get_args(LabRecord) if kind is not NoticeRecord], "kind"),
]


def described(cell):
    """With the shared fields and the sections that the cell refers to."""
    found = names(cell).union(*(names(section(*link)) for link in re.findall(r"\]\((.*?)#(.*?)\)", cell)))
    found |= names(paragraph("A call's fields")) if "A call's fields" in cell else set()
    found |= names(paragraph("An ending's fields")) if "An ending's fields" in cell else set()
    return found | (IntentRecord.__annotations__.keys() if "fields of an intent" in cell else set())


@pytest.mark.parametrize(("rows", "kinds", "tagged_by"), TABLES, ids=["run", "note", "lab"])
def test_the_specification_and_the_types_have_the_same_kinds_and_fields(rows, kinds, tagged_by):
    by_tag = {tag: kind.__annotations__.keys() for kind in kinds for tag in tags_of(kind, tagged_by)}
    assert rows.keys() - {"note"} == by_tag.keys()
    shared = {"kind", *Header.__annotations__, *NEVER_STORED, *names(paragraph("Who wrote it")) - {"run"}}
    shared |= {"run"} if rows is LAB else names(RUN["note"]) | {"status", "outputs_digest"} if rows is NOTES else set()
    for tag, fields in by_tag.items():
        assert fields - shared <= described(rows[tag]), f"{tag} has fields that the specification lacks"
        of_the_row = {name for other in by_tag if rows[other] == rows[tag] for name in by_tag[other]}
        assert names(rows[tag]) <= of_the_row, f"the specification gives {tag} fields that its type lacks"


@pytest.mark.parametrize("database", sorted(ROOT.glob("tests/released/*/ledger.db")), ids=lambda path: path.parent.name)
def test_what_the_release_stored_fits_the_types(database, tmp_path):
    records = records_in(shutil.copy(database, tmp_path))
    assert records
    assert {problem for record in records for problem in misfits_of(record)} == set()


def test_a_record_with_a_stray_field_or_a_wrong_value_does_not_fit():
    stop = {"chain": "lab", "kind": "stop", "on": "yes", "colour": "red"}
    assert misfits_of(stop) == ["stop.on is str, not <class 'bool'>", "stop.colour has no type"]
