"""Transactions, locks, migrations and outages, on both stores."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import psycopg
import pytest
from facility.flows import measure, treat
from postgres_server import free_port
from waiting import until

import labwarden as lw
from labwarden.errors import NotOwner
from labwarden.ledger import migrations
from labwarden.ledger.opening import open_store
from labwarden.ledger.records import next_record


@pytest.fixture
def stores(store):
    """Opens the test's store once more each time, as another process would."""
    opened = []
    yield lambda: opened.append(open_store(store, create=True)) or opened[-1]
    for one in opened:
        one.close()


def test_of_two_writers_at_one_place_in_a_chain_the_second_is_told_it_is_not_the_owner(stores):
    first, second = stores(), stores()
    first.append([next_record("chain", None, "note", {"by": "first"}, first.signer)])
    late = next_record("chain", None, "note", {"by": "second"}, second.signer)
    for blobs in (None, {"sha256:0": "lost with it"}):
        with pytest.raises(NotOwner):
            second.append([late], blobs)
    assert [record.data["by"] for record in second.read("chain")] == ["first"]
    assert second.find_blob("sha256:0") is None


def test_processes_that_make_a_lab_together_make_one_and_take_turns_in_its_chain(stores):
    def speak():
        store = stores()
        for _ in range(10):
            store.tell({"kind": "remark"})

    threads = [threading.Thread(target=speak) for _ in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            step(thread)
    assert [record.kind for record in stores().read_checked("lab")] == ["lab"] + ["remark"] * 40


def test_a_failed_statement_that_was_caught_never_passes_for_a_commit(postgres):
    store = open_store(postgres.url(), create=True)
    with pytest.raises(lw.StoreError), store.transaction():
        store.tell({"kind": "remark"})
        with pytest.raises(lw.StoreError):
            store.query("SELECT nothing")
    assert store.head("lab").seq == 0
    store.close()


@pytest.mark.parametrize("change", ["UPDATE records SET body = ''", "DELETE FROM records", "TRUNCATE blobs"])
def test_postgresql_refuses_to_change_the_ledger(postgres, change):
    open_store(url := postgres.url(), create=True).close()
    with postgres.connect(url) as connection, pytest.raises(psycopg.Error, match="append-only"):
        connection.execute(change)


@pytest.mark.postgres_only
def test_a_record_altered_behind_the_trigger_is_named(lab, postgres, store):
    run = lab.run(treat)
    lab.approve(run.waiting[0], reason="looks right")
    with postgres.connect(store) as connection:
        connection.execute("ALTER TABLE records DISABLE TRIGGER append_only")
        connection.execute("UPDATE records SET body = replace(body, 'looks right', 'ordered to')")
    assert "(decision) does not match its signature" in lab.verify().error
    with lw.Lab(store=store) as later, pytest.raises(lw.StoreError, match="damaged"):
        later.resume(run.id)
    assert not Path("annealed").exists()


def test_a_lock_dies_with_its_process_though_a_forked_helper_lives_on(store, stores):
    program = (
        "import os, sys, time; from labwarden.ledger.opening import open_store\n"
        "store = open_store(sys.argv[1], True); lock = store.lock('run')\n"
        "if os.fork() == 0: print(flush=True)\n"
        "sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, store], **pipes) as owner:
        owner.stdout.readline()
        ours = stores()
        assert ours.lock("run") is None and ours.locked(["run", "other"]) == {"run"}
        owner.kill()
        owner.wait()
        lock = until(lambda: ours.lock("run"))
        assert lock.proves_death and ours.lock("run") is None
        lock.release()
        assert not stores().may_be_held("run")


@pytest.mark.postgres_only
def test_a_lock_that_was_lost_with_a_connection_proves_no_death(stores):
    silent, other = stores(), stores()
    first = silent.lock("run")
    silent.forfeit_locks_after(0.05)
    until(lambda: not other.is_locked("run"))
    assert other.may_be_held("run")
    second = other.lock("run")
    assert not second.proves_death
    second.release()

    silent.link.settings["idle_session_timeout"] = silent.link.settings["idle_in_transaction_session_timeout"] = "0"
    silent.head("lab")
    assert other.lock("run") is None  # it came back, and has its lock again
    first.release()
    assert other.lock("run").proves_death


def test_a_process_that_could_not_lock_for_an_action_still_under_way_is_not_taken_for_dead(own_server, monkeypatch):
    monkeypatch.setenv("LABWARDEN_LOCK_TIMEOUT", "0")
    store = open_store(url := own_server.url(), create=True)
    run = store.lock("run")
    own_server.stop()
    with pytest.raises(lw.StoreError):
        store.lock("run-action")
    run.release()
    own_server.start()

    for taker in (store, other := open_store(url, create=False)):
        lock = taker.lock("run")
        assert not lock.proves_death
        lock.release()
    store.close()
    other.close()


@pytest.mark.postgres_only
def test_a_commit_whose_answer_was_lost_is_not_made_twice(stores):
    store = stores()
    run = store.link.run

    def lose_the_answer(sql, parameters=()):
        rows = run(sql, parameters)
        if "COMMIT" in sql:
            monkeypatch.undo()
            run("SELECT pg_terminate_backend(pg_backend_pid())")
        return rows

    charge = next_record("run", None, "result", {"campaign": "c", "cost": {"hours": 1}}, store.signer)
    monkeypatch = pytest.MonkeyPatch()
    monkeypatch.setattr(store.link, "run", lose_the_answer)
    store.append([charge])
    assert (len(store.read("run")), store.query("SELECT amount FROM spent")) == (1, [(1,)])


def test_an_older_store_is_migrated_with_its_records_intact_and_a_newer_one_is_left_alone(make_lab, monkeypatch):
    def has_step_2(store):
        catalogue = "pg_indexes WHERE schemaname = current_schema AND indexname" if store.is_shared else None
        return bool(store.query(f"SELECT 1 FROM {catalogue or 'sqlite_master WHERE name'} = 'runs_by_wake'"))

    with monkeypatch.context() as older:
        older.setattr(migrations, "_STEPS", migrations._STEPS[:1])
        older.setattr(migrations, "LATEST", 1)
        old = make_lab()
        run = old.run(treat)
        old.seal("seal.json")
        assert not has_step_2(old._store)

    lab = make_lab()
    assert has_step_2(lab._store) and lab.verify(seal="seal.json").ok
    lab.approve(run.waiting[0])
    assert lab.resume(run.id).status == "completed"

    monkeypatch.setattr(migrations, "LATEST", 1)
    with pytest.raises(lw.BadInput, match="Upgrade labwarden"):
        make_lab().runs()


def test_a_migration_that_fails_changes_nothing(stores, monkeypatch):
    stores()
    with monkeypatch.context() as newer:
        step = {"both": ["CREATE TABLE half (done TEXT)", "not SQL"]}
        newer.setattr(migrations, "_STEPS", [*migrations._STEPS, step])
        newer.setattr(migrations, "LATEST", migrations.LATEST + 1)
        with pytest.raises(lw.StoreError):
            stores()
    stores().execute("CREATE TABLE half (done TEXT)")
    assert stores().head("lab").kind == "lab"


@pytest.mark.parametrize(
    ("url", "error", "said"),
    [
        ("postgresql://ann:hunter22@127.0.0.1:{port}/lab", lw.StoreError, "Cannot reach"),
        ("postgres://127.0.0.1:{port}/lab?password=hunter22", lw.StoreError, "Cannot reach"),
        ("postgresql+psycopg://ann:hunter22@127.0.0.1:{port}/lab", lw.StoreError, "Cannot reach"),
        ("postgresql://lab:hunter22@127.0.0.1:{server}/postgres", lw.StoreError, "authentication failed"),
        ("postgresql://ann:x@hunter22@127.0.0.1:{port}/lab", lw.BadInput, "%40"),
        ("postgresql://ann:x/hunter22@127.0.0.1:{port}/lab", lw.BadInput, "%2F"),
        ("postgresql://ann:hunter22%@127.0.0.1:{port}/lab", lw.BadInput, "%25"),
        ("postgresql://ann:hunter22@127.0.0.1:{port}/lab?ssl_mode=x", lw.BadInput, "not a PostgreSQL URL"),
        ("postgresql://ann:hunter22@127.0.0.1:{port}/lab?schema=a;b", lw.BadInput, "not a name for a schema"),
        ("postgresql:/ann:hunter22@127.0.0.1:{port}/lab", lw.BadInput, "two slashes"),
        ("host=127.0.0.1 port={port} dbname=lab password=hunter22", lw.BadInput, "two slashes"),
        ("mysql://ann:hunter22@127.0.0.1:{port}/lab", lw.BadInput, "not a store"),
    ],
)
def test_a_store_that_cannot_be_used_is_explained_without_its_password(postgres, url, error, said):
    with pytest.raises(error, match=said) as raised:
        lw.Lab(store=url.format(port=free_port(), server=postgres.port)).run(measure)
    assert "hunter22" not in str(raised.value) and os.listdir() == []


@pytest.mark.sqlite_only
def test_no_action_runs_once_the_server_has_gone(own_server, cli, write, lines):
    write(
        "flow.py",
        """
        import time
        from pathlib import Path
        import labwarden as lw

        @lw.tool(effect="irreversible")
        def step(n: int) -> None:
            with open("steps", "a") as stream:
                stream.write(f"{n}\\n")
            while not Path("go").exists():
                time.sleep(0.02)

        @lw.agent
        async def flow():
            await step(1)
            await step(2)
        """,
    )
    write("contract.yaml", "version: 1\nagents: {flow: {autonomy: auto, tools: [step]}}\ntools: {step: {approvals: 0}}")
    environment = {"LABWARDEN_STORE": own_server.url(), "LABWARDEN_LOCK_TIMEOUT": "0.2"}
    process = cli.start("run", "flow.py:flow", "--contract", "contract.yaml", env=environment)
    until(lambda: lines("steps"))
    own_server.stop()
    Path("go").touch()
    out, err = process.communicate()
    assert (process.returncode, lines("steps")) == (1, ["1"])
    assert "Cannot reach the store" in err and "Traceback" not in err and own_server.password not in out + err

    own_server.start()
    with lw.Lab(store=environment["LABWARDEN_STORE"]) as lab:
        assert [request.kind for request in lab.resume(lab.runs()[0]).requests] == ["in-doubt"]


def test_tls_options_in_the_url_are_honoured(postgres):
    with pytest.raises(lw.StoreError, match="SSL was required"):  # the test's server has no certificate
        lw.Lab(store=postgres.url() + "&sslmode=require").runs()
