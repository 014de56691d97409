"""What docs/architecture.md promises a reader, and what must outlast a move of our own files."""

import pickle
import re
import sys
from pathlib import Path

import pytest

import labwarden as lw
from labwarden.execute import parcel
from labwarden.runtime.replay.call import Edit
from labwarden.values.canonical import parse_stored
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

SOURCE = Path(lw.__file__).parent
ARCHITECTURE = Path(__file__).parents[2] / "docs" / "architecture.md"


def documented_steps():
    """Each row's file and the functions that it names."""
    rows = re.findall(r"^\| \d+ \| `(\S+\.py)` \| (.*?) \|", ARCHITECTURE.read_text(), re.M)
    return [(file, re.findall(r"`([\w.]+)`", functions)) for file, functions in rows]


@pytest.mark.sqlite_only
def test_a_call_reaches_the_ledger_through_the_eight_files_that_the_docs_name(run_with):
    steps = documented_steps()
    named = {(file, function) for file, functions in steps for function in functions}
    reached, passed_through = [], set()

    def place(frame):
        file = Path(frame.f_code.co_filename)
        return (str(file.relative_to(SOURCE)), frame.f_code.co_qualname) if file.is_relative_to(SOURCE) else None

    def watch(frame, event, _):
        if event == "call" and place(frame) in named:
            reached.append(place(frame))
            while frame.f_code.co_qualname not in ("Handle._run", "Session.drive"):  # above, the run is only started
                passed_through.add((place(frame) or [None])[0])
                frame = frame.f_back

    @lw.tool(effect="reversible", cost={"hours": 1})
    async def heat(kelvin: float) -> float:
        return kelvin

    async def body():
        sys.setprofile(watch)
        try:
            return await heat(300)
        finally:
            sys.setprofile(None)

    assert run_with(body, heat).result == 300
    assert len(steps) == 8
    assert set(reached) == named
    files = [file for file, _ in steps]
    # The recorder signs the intent too, before the attempt. It is listed last, for the result.
    assert [file for file in dict.fromkeys(file for file, _ in reached) if file != files[-1]] == files[:-1]
    assert passed_through - {None} == set(files)


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("value", "released_name"),
    [
        (lw.Message("hot", "operator", None, "main/send#0"), "labwarden.runtime.messages:Message"),
        (Edit("main/heat#0", "heat", {"kelvin": 300}, ["ada"], None), "labwarden.runtime.scope:Edit"),
        (lw.Retry(3), "labwarden.runtime.tools:Retry"),
        (lw.Done(1), "labwarden.runtime.doubt:Done"),
        (lw.StillRunning(1), "labwarden.runtime.doubt:StillRunning"),
    ],
)
def test_a_value_of_ours_keeps_the_name_that_records_and_digests_hold(value, released_name):
    assert encode(value)["class"] == released_name
    assert decode(encode(value), may_import=True) == value


@pytest.mark.sqlite_only
def test_a_job_that_was_queued_before_an_upgrade_finds_a_public_name_that_has_moved(tmp_path):
    def tool():
        return call().path

    call = lw.call
    cloudpickle = pytest.importorskip("cloudpickle")
    inner = cloudpickle.dumps((("run", "main/tool#0", "key", 1, str(tmp_path)), tool, {}), protocol=2)
    assert b"labwarden.define.this_call\n" in inner
    as_released = inner.replace(b"labwarden.define.this_call\n", b"labwarden.runtime.this_call\n")
    assert parse_stored(parcel.perform(pickle.dumps(([], as_released))))["value"] == "main/tool#0"
