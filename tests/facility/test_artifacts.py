"""Where very large values are kept."""

from pathlib import Path

import pytest
from facility.flows import BIG, measure, treat

import labwarden as lw


@pytest.mark.parametrize("place", ["{folder}", "file://{folder}", "memory://{folder}"])
def test_large_values_go_where_the_lab_says_and_earlier_ones_are_still_found(make_lab, tmp_path, place):
    import fsspec

    lab, place = make_lab(), place.format(folder=tmp_path / "bucket")
    before = lab.run(measure, {"n": 1})
    lab.store.artifacts(place)
    after = lab.run(measure, {"n": 2})

    other = make_lab()
    assert [other.get(run.id).calls()[0]["result"] for run in (before, after)] == [BIG + "1", BIG + "2"]
    files, root = fsspec.url_to_fs(place)
    (kept,) = [name for name in files.find(root) if files.size(name) > len(BIG)]
    files.pipe_file(kept, b'"altered"')
    assert "was altered" in other.verify().error
    files.rm(kept)
    assert other.verify().ok and len(other.verify().missing) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("place", "said"),
    [("memory://ann:hunter22@/lab", "password"), ("nowhere://lab", "Cannot use"), ("file/below", "Cannot write")],
)
def test_a_place_for_artifacts_that_does_not_work_is_not_recorded(lab, place, said):
    Path("file").touch()
    lab.run(treat)
    with pytest.raises(lw.Error, match=said):
        lab.store.artifacts(place)
    assert lab.store.info()["artifacts"] == str(lab.store.folder / "artifacts")
