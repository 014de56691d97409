"""Backups, and moves between stores."""

import os
import sqlite3
import threading
import time
from pathlib import Path

import pytest
from facility.flows import measure, spectrum, treat
from waiting import until

import labwarden as lw


def everything(store):
    return [(one.body, one.signature) for chain in sorted(store.chains()) for one in store.read(chain)]


@pytest.mark.sqlite_only
def test_a_lab_moves_to_postgresql_and_back_with_every_byte_and_goes_on_there(lab, postgres, cli):
    lab.secrets.set("token", "s3cret-value")
    lab.run(measure, campaign="night")
    lab.keys.rotate()
    waiting = lab.run(treat)
    lab.seal("seal.json")

    moved = cli("store", "copy", url := postgres.url(), "--json")
    assert (moved.json["runs"], moved.json["unfinished"]) == (2, 1)
    assert postgres.password not in moved.out + moved.err and "labwarden stop" in moved.err
    with lw.Lab(store=url) as shared:
        assert everything(shared._store) == everything(lab._store)
        assert (shared.budget(), shared.secrets.list()) == (lab.budget(), ["token"])
        shared.approve(waiting.waiting[0])
        assert shared.resume(waiting.id).status == "completed"
        with pytest.raises(lw.BadInput, match="not empty"):
            lab.store.copy(url)
        shared.store.copy("back")
        with lw.Lab(store="back") as back:
            assert everything(back._store) == everything(shared._store)
            report = back.verify(key=lab.store.folder / "public.pem", seal="seal.json")
            assert (report.ok, report.missing) == (True, [])


def test_a_backup_of_a_busy_lab_verifies_stands_alone_and_resumes(make_lab, tmp_path):
    ending = threading.Event()

    @lw.tool(effect="sandboxed", cost={"hours": 1})
    async def tick() -> bool:
        time.sleep(0.002)
        return ending.is_set()

    @lw.agent
    async def busy() -> None:
        await spectrum(1)
        while not await tick():
            pass

    lab = make_lab()
    lab.store.artifacts(tmp_path / "bucket")
    run = make_lab().start(busy)
    try:
        until(lambda: lab._store.head(run.id).seq > 250)
        with pytest.raises(lw.BadInput, match="is live"):
            lab.store.copy("moved")
        counts = [lab.backup("first")["records"], lab.backup("second", keys=False)["records"]]
        assert run.live and 250 < counts[0] <= counts[1]
    finally:
        ending.set()
        run.wait()
    (tmp_path / "bucket").rename(tmp_path / "gone")

    assert not Path("second/signing.key").exists() and Path("first").stat().st_mode & 0o077 == 0
    with lw.Lab(store="first") as first, lw.Lab(store="second") as second:
        reports = [first.verify(), second.verify()]
        assert [(one.ok, one.records, one.missing) for one in reports] == [(True, count, []) for count in counts]
        assert first.resume(run.id).status == "completed"
    with pytest.raises(lw.BadInput, match="not empty"):
        lab.backup("first")


@pytest.mark.sqlite_only
def test_a_damaged_ledger_is_not_copied_and_leaves_nothing_behind(lab, postgres):
    lab.run(treat)
    with sqlite3.connect(lab.store.folder / "ledger.db") as database:
        database.execute("DROP TRIGGER records_no_update")
        database.execute("UPDATE records SET body = replace(body, 'anneal', 'quench') WHERE kind = 'request'")
    for copy, target in ((lab.backup, "backups/monday"), (lab.store.copy, postgres.url())):
        with pytest.raises(lw.StoreError, match=r"\(request\) does not match"):
            copy(target)
        assert not lw.Lab(store=target).store.exists
    assert os.listdir("backups") == []
