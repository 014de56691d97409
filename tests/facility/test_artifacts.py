"""Where very large values are kept."""

import contextlib
import os
from pathlib import Path

import object_store
import pytest
import s3fs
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


@pytest.fixture(scope="module")
def server(needs):
    needs(object_store.program(), object_store.MISSING)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with contextlib.closing(object_store.ObjectStore()) as server:
            yield server


@pytest.fixture
def s3(server, monkeypatch):
    """`s3(who)` gives this process, and those that it starts, that identity's keys."""

    def s3(who, **more):
        for name, value in {**server.environment(who), **more}.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()

    return s3


@pytest.mark.sqlite_only
def test_an_object_store_keeps_large_values_for_other_processes_and_for_backups(lab, s3, server, cli):
    s3("writer")
    lab.store.artifacts("s3://lab/night")
    run = lab.run(measure, {"n": 1})
    (kept,) = [name for name, about in server.files.find("lab/night", detail=True).items() if about["size"] > len(BIG)]

    s3("reader")
    assert cli("log", run.id, "--json").json[0]["result"] == BIG + "1"
    lab.backup("backup")
    server.files.rm(kept)
    s3("writer")  # S3 tells only those who may list a bucket that an object is gone
    with lw.Lab(store="backup") as backup:
        assert (len(lab.verify().missing), backup.verify().missing) == (1, [])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("who", "place"), [("writer", "s3://lba"), ("reader", "s3://lab/night"), ("eve", "s3://lab")])
def test_a_place_that_these_keys_cannot_write_to_is_refused(lab, s3, who, place):
    s3(who)
    with pytest.raises(lw.StoreError, match=f"Cannot write to {place}"):
        lab.store.artifacts(place)


@pytest.mark.sqlite_only
def test_no_bucket_is_made_and_no_object_is_moved_or_deleted(lab, s3, monkeypatch):
    asked, call = set(), s3fs.S3FileSystem._call_s3
    monkeypatch.setattr(s3fs.S3FileSystem, "_call_s3", lambda s, how, *a, **k: asked.add(how) or call(s, how, *a, **k))
    s3("admin")
    lab.store.artifacts("s3://lab/evening")
    assert {"put_object", "get_object"} <= asked <= {"put_object", "get_object", "head_object"}


@pytest.mark.sqlite_only
def test_a_value_that_cannot_be_fetched_is_not_taken_for_missing(lab, s3, server):
    s3("writer")
    lab.store.artifacts("s3://lab/day")
    lab.run(measure)
    s3("writer", AWS_SECRET_ACCESS_KEY="expired")
    with pytest.raises(lw.StoreError, match="Cannot read from s3://lab/day"):
        lab.backup("backup")
