import base64
import contextlib
import hashlib
import json
import os
import sqlite3
from pathlib import Path

import numpy as np
import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key

import labwarden as lw
from labwarden.ledger import filesystem
from labwarden.ledger.schema import INDEX_TABLES

pytestmark = pytest.mark.sqlite_only
acted = []


@lw.tool(effect="sandboxed", cost={"cpu_hours": 1})
def compute(size: int):
    output = lw.call().folder / "out.dat"
    output.write_text("energies")
    return {"file": lw.File(output), "array": np.zeros(size)}


@lw.tool(effect="irreversible")
def act():
    acted.append(1)


@lw.agent
async def flow(size: int = 1000):
    found = [await compute(size), await compute(size)]
    await act()
    return str(found[0]["file"])


@pytest.fixture
def approved(lab):
    acted.clear()
    run = lab.run(flow)
    lab.approve(run.waiting)
    return run


@pytest.fixture
def done(lab, approved):
    return lab.resume(approved)


@pytest.fixture
def tamper(store):
    def tamper(sql, *parameters):
        with contextlib.closing(sqlite3.connect(Path(store) / "ledger.db")) as database, database:
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
                database.execute(f"DROP TRIGGER {name}")
            assert database.execute(sql, parameters).rowcount

    return tamper


def test_the_format_can_be_verified_with_none_of_our_code(done, store):
    key = load_pem_public_key((Path(store) / "public.pem").read_bytes())
    heads = {}
    with contextlib.closing(sqlite3.connect(Path(store) / "ledger.db")) as database:
        for body, signature in database.execute("SELECT body, signature FROM records ORDER BY chain, seq"):
            key.verify(base64.b64decode(signature), body.encode())
            record = json.loads(body)
            assert record["key"] == hashlib.sha256(key.public_bytes_raw()).hexdigest()[:16]
            assert (record["seq"], record["prev"]) == heads.get(record["chain"], (0, None))
            heads[record["chain"]] = (record["seq"] + 1, "sha256:" + hashlib.sha256(body.encode()).hexdigest())
    assert heads.keys() == {"lab", done.id}
    assert done.calls()[0]["inputs_hash"] == "sha256:" + hashlib.sha256(b'{"size":1000}').hexdigest()


@pytest.mark.parametrize("sql", ["UPDATE records SET kind = 'x'", "DELETE FROM records", "DELETE FROM blobs"])
def test_the_store_refuses_updates_and_deletes(done, store, sql):
    with (
        contextlib.closing(sqlite3.connect(Path(store) / "ledger.db")) as database,
        pytest.raises(sqlite3.IntegrityError, match="append-only"),
    ):
        database.execute(sql)


def test_an_edited_approver_is_named_by_verify_and_permits_nothing(lab, make_lab, approved, tamper, cli):
    (seq,) = lab._store.query("SELECT seq FROM records WHERE kind = 'decision'")[0]
    by = f'"by":"{lab.whoami().name}"'
    tamper("UPDATE records SET body = replace(body, ?, '\"by\":\"eve\"') WHERE kind = 'decision'", by)
    ended = cli("verify", "--json")
    assert (ended.code, ended.json["ok"]) == (1, False)
    assert f"record lab:{seq} (decision)" in ended.err
    with pytest.raises(lw.StoreError, match=f"lab:{seq}"):
        make_lab().resume(approved.id)
    assert acted == []


def test_a_change_to_any_record_is_named(lab, done, tamper):
    for chain, seq, body in lab._store.query("SELECT chain, seq, body FROM records"):
        tamper("UPDATE records SET body = ? WHERE chain = ? AND seq = ?", body.replace('"at":1', '"at":2'), chain, seq)
        assert f"record {chain}:{seq} " in lab.verify().error
        tamper("UPDATE records SET body = ? WHERE chain = ? AND seq = ?", body, chain, seq)
    assert lab.verify().ok


@pytest.mark.parametrize(
    ("sql", "named"),
    [
        ("DELETE FROM records WHERE chain <> 'lab' AND seq = 3", ":3 is missing"),
        ("DELETE FROM records WHERE chain = 'lab' AND seq > 1", "consumed, is missing"),
        ("UPDATE records SET body = 'rubbish' WHERE kind = 'intent'", "not a readable record"),
        ("UPDATE records SET kind = 'note' WHERE kind = 'intent'", "wrong place"),
        ("UPDATE blobs SET body = replace(body, 'AAAA', 'AAAB')", "altered"),
    ],
)
def test_other_damage_is_named(lab, done, tamper, sql, named):
    tamper(sql)
    assert named in lab.verify().error


@pytest.mark.parametrize("lost", ["seq > 8", "seq >= 0"])
def test_a_seal_shows_a_lost_tail_or_run_even_if_the_index_was_rebuilt(lab, done, tamper, cli, lost):
    assert cli("seal", "seal.json").code == 0
    lab.run(flow)
    assert lab.verify(seal="seal.json").ok
    tamper(f"DELETE FROM records WHERE chain = ? AND {lost}", done.id)
    assert not lab.verify().ok
    with pytest.raises(lw.StoreError, match="missing"):
        lab.resume(done)
    lab.reindex()
    assert lab.verify().ok
    ended = cli("verify", "--seal", "seal.json")
    assert (ended.code, f"record {done.id}:" in ended.err) == (1, True)


def test_a_ledger_signed_anew_fails_against_the_kept_key_or_seal(lab, done, store, tmp_path):
    lab.seal("seal.json")
    forged = lw.Lab(store=tmp_path / "forged")
    forged.run(flow)
    assert forged.verify().ok
    assert "not by the given key" in forged.verify(key=Path(store) / "public.pem").error
    assert "not signed by this lab's key" in forged.verify(seal="seal.json").error


def test_verifying_needs_no_private_key_and_only_the_owner_can_read_it(make_lab, done, store):
    key = Path(store) / "signing.key"
    assert (key.stat().st_mode & 0o777, Path(store).stat().st_mode & 0o077) == (0o600, 0)
    key.chmod(0o644)
    with pytest.raises(lw.StoreError, match="chmod 600"):
        make_lab().run(flow)
    key.unlink()
    assert make_lab().verify().ok


def test_a_purged_output_is_missing_not_tampered(lab, done, cli):
    os.remove(done.result)
    ended = cli("verify", done.id[:4], "--json")
    assert (ended.code, ended.json["ok"], ended.json["missing"]) == (0, True, [done.result])


def test_a_large_value_is_stored_once(lab, store):
    run = lab.run(flow, {"size": 500_000})
    assert len(list(Path(store).glob("artifacts/*"))) == 1
    assert len(run.calls()[1]["result"]["array"]) == 500_000


def test_the_index_can_be_rebuilt_from_the_ledger(lab, done):
    lab.run(flow, campaign="night")
    lab.deny(lab.run(flow, campaign="night").waiting)

    def index():
        return {table: sorted(lab._store.query(f"SELECT * FROM {table}"), key=repr) for table in INDEX_TABLES}

    before = index()
    lab._store.execute("DELETE FROM spent")
    lab.reindex()
    assert index() == before


def test_a_full_disk_stops_the_run_before_the_next_action_and_loses_nothing(lab, make_lab):
    steps = []

    @lw.tool(effect="irreversible", reconcile=lambda n: lw.Done("x" * 900) if n in steps else lw.NotDone)
    async def step(n: int):
        steps.append(n)
        return "x" * 900

    @lw.agent
    async def long(count: int):
        return len([await step(n) for n in range(count)])

    lab = make_lab("agents: {long: {tools: [step]}}\ntools: {step: {approvals: 0}}")
    lab.run(long, {"count": 0})
    (pages,), (size,) = lab._store.query("PRAGMA page_count")[0], lab._store.query("PRAGMA page_size")[0]
    lab._store.query(f"PRAGMA max_page_count = {pages + 40_000 // size}")
    with pytest.raises(lw.StoreError, match="disk is full"):
        lab.run(long, {"count": 50})
    roomy = make_lab()
    run = roomy.runs()[-1]
    assert 0 < len(steps) == len(run.calls()) < 50
    assert (roomy.resume(run).result, steps, roomy.verify().ok) == (50, list(range(50)), True)


def test_a_locked_store_stops_the_run_before_the_next_action(make_lab, approved, store, monkeypatch):
    monkeypatch.setenv("LABWARDEN_LOCK_TIMEOUT", "0.1")
    with contextlib.closing(sqlite3.connect(Path(store) / "ledger.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(lw.StoreError, match="locked by another program"):
            make_lab().resume(approved.id)
    assert acted == []
    assert (make_lab().resume(approved.id).status, acted) == ("completed", [1])


@pytest.mark.sqlite_only
def test_where_sqlite_cannot_write_beside_a_checkpoint_a_commit_keeps_other_writers_out(make_lab, done, monkeypatch):
    monkeypatch.setenv("LABWARDEN_LOCK_TIMEOUT", "0.05")
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 40, 1))
    first, second = make_lab()._store, make_lab()._store
    query, refused = first.query, []

    def with_a_rival(sql, parameters=()):
        rows = query(sql, parameters)
        if sql.startswith(("COMMIT", "DELETE")):  # SQLite has given up its own lock, as it does before a checkpoint
            with pytest.raises(lw.StoreError, match="locked by another program"):
                second.execute("DELETE FROM starts")
            refused.append(len(second.read(done.id)) > 0)
        return rows

    monkeypatch.setattr(first, "query", with_a_rival)
    first.tell({"kind": "notice", "topic": "alarm", "text": "in a transaction"})
    first.execute("DELETE FROM starts")
    second.execute("DELETE FROM starts")
    assert refused == [True, True]


@pytest.mark.parametrize("content", [b"not a database" * 500, b""])
def test_a_damaged_store_is_reported_and_never_replaced(lab, approved, store, cli, content):
    lab.close()
    key = (Path(store) / "signing.key").read_bytes()
    (Path(store) / "ledger.db").write_bytes(content)
    ended = cli("resume", approved.id)
    assert (ended.code, "backup" in ended.err) == (1, True)
    assert (Path(store) / "signing.key").read_bytes() == key


def test_a_store_from_a_newer_format_is_refused_by_name(lab, done, cli):
    lab._store.execute("PRAGMA user_version = 99")
    ended = cli("runs")
    assert (ended.code, "layout 99" in ended.err, "Upgrade" in ended.err) == (2, True, True)


@pytest.mark.parametrize("kind", ["nfs4", "lustre", "gpfs"])
def test_on_a_shared_file_system_the_store_uses_a_safe_mode(make_lab, monkeypatch, tmp_path, kind):
    """The mount table is simulated."""
    monkeypatch.setattr(filesystem, "mount_table", lambda: [("/", "ext4", ["rw"]), (str(tmp_path), kind, ["rw"])])
    writer, reader = make_lab(), make_lab()
    run = writer.run(flow)
    assert writer._store.query("PRAGMA journal_mode") == [("delete",)]
    assert [request.id for request in reader.inbox()] == run.waiting


def test_a_shared_file_system_without_locks_is_refused_with_the_way_out(lab, monkeypatch, store):
    monkeypatch.setattr(filesystem, "mount_table", lambda: [("/", "lustre", ["rw", "localflock"])])
    with pytest.raises(lw.StoreError, match="local disk"):
        lab.run(flow)
    assert not Path(store).exists()
