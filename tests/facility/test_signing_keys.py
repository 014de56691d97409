"""Adding, rotating and revoking the keys of hosts."""

import time
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from facility.flows import BIG, measure, treat

import labwarden as lw
from labwarden.ledger.keys import Signer
from labwarden.ledger.opening import open_store
from labwarden.ledger.records import next_record
from labwarden.trust import credentials


@pytest.mark.postgres_only
def test_a_new_host_signs_with_its_own_key_once_a_trusted_host_adds_it(make_lab, monkeypatch, tmp_path, cli):
    first = make_lab()
    run = first.run(treat)
    measured = first.run(measure)
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("LABWARDEN_HOME", str(tmp_path / "second-host"))
        second = make_lab()
        assert second.verify().missing == [] and second.get(measured.id).calls()[0]["result"] == BIG + "0"
        with pytest.raises(lw.StoreError, match="labwarden key add") as refusal:
            second.approve(run.waiting[0])
        with pytest.raises(lw.StoreError, match="not yet trusted"):
            second.keys.add(second.keys.show()["public_key"])

    assert cli(*str(refusal.value).partition("run: labwarden ")[2].split()).code == 0
    second.approve(run.waiting[0])
    assert second.resume(run.id).status == "completed"
    keys = [key["key"] for key in first.keys.list()]
    assert list(dict.fromkeys(record.data["key"] for record in first._store.read(run.id))) == keys
    assert len(keys) == 2 and second.verify(key=first.store.folder / "public.pem").ok


def test_a_key_rotates_without_breaking_old_records_or_seals_and_then_vouches_for_no_other(make_lab):
    lab = make_lab()
    run = lab.run(treat)
    lab.seal("seal.json")
    folder, old = lab.store.folder, lab._store.signer
    Path("kept.pem").write_bytes((folder / "public.pem").read_bytes())
    new = lab.keys.rotate()

    later = make_lab()
    later.approve(run.waiting[0])
    later.resume(run.id)
    assert later._store.head(run.id).data["key"] == new != old.key_id
    assert later.verify(key="kept.pem", seal="seal.json").ok
    assert [bool(key["retired"]) for key in later.keys.list()] == [True, False]
    assert (folder / "public.pem").read_text().count("BEGIN PUBLIC KEY") == 2

    lab._store.signer = old
    lab._store.tell({"kind": "key", "public_key": Signer.generate().public.text})
    assert len(later.keys.list()) == 2
    old.save(folder / "signing.key")
    with pytest.raises(lw.StoreError, match="was retired"):
        make_lab().run(treat)


@pytest.mark.parametrize("committed", [False, True])
def test_a_rotation_that_is_cut_off_leaves_a_key_that_works(make_lab, committed):
    lab = make_lab()
    lab.run(treat)
    old, new = lab._store.signer, Signer.create(lab.store.folder / "signing.key.next")
    if committed:
        lab._store.tell({"kind": "key", "public_key": new.public.text, "replaces": old.key_id})
    later = make_lab()
    assert later._store.head(later.run(treat).id).data["key"] == (new if committed else old).key_id
    assert later.verify().ok


@pytest.mark.sqlite_only
@pytest.mark.parametrize("text", ["", "not a key", "AAAA"])
def test_what_is_not_a_key_is_not_added(lab, text):
    lab.run(treat)
    with pytest.raises(lw.BadInput, match="not a public key"):
        lab.keys.add(text)


@pytest.fixture
def laptop(make_lab):
    """The host that made the lab. It goes on signing with the first key, which another has since replaced."""
    laptop = make_lab()
    laptop.run(treat)
    laptop.first_key = laptop._store.signer.key_id
    make_lab().keys.rotate()
    return laptop


def sign_without_the_trigger(lab, signer, chain, kind, fields):
    """As the holder of a key who can also change the database would."""
    store = lab._store
    store.execute(f"DROP TRIGGER IF EXISTS revoked_{signer.key_id}" + " ON records" * store.is_shared)
    store.insert_all([next_record(chain, store.head(chain), kind, fields, signer)])


def test_what_a_revoked_key_had_signed_still_verifies_and_its_runs_go_on(laptop, make_lab, cli):
    laptop.seal("seal.json")
    Path("kept.pem").write_bytes(laptop._store.signer.public.pem())
    ended = cli("key", "revoke", laptop.first_key, "--reason", "left on a train")

    lab = make_lab()
    old, new = lab.keys.list()
    assert ended.code == 0 and f"It signed in key {new['key']}" in ended.out
    assert (bool(old["revoked"]), new["revoked"], new["sponsor"]) == (True, None, old["key"])
    (run,) = lab.runs()
    lab.approve(run.waiting[0])
    assert lab.resume(run).status == "completed"
    assert lab.verify().ok and lab.verify(key="kept.pem", seal="seal.json").ok
    assert lab.keys.revoke(old["key"]) == old


def test_a_process_that_still_has_a_revoked_key_can_record_nothing_in_the_store_or_its_copy(laptop, make_lab):
    lab = make_lab()
    lab.keys.revoke(laptop.first_key)
    lab.backup("copy")
    with lw.Lab(store="copy") as copy:
        copy._store.signer = laptop._store.signer
        for stale in (laptop, copy):
            for act in (lambda: stale.approve(stale.inbox()[0].id), lambda: stale.run(measure)):  # noqa: B023
                with pytest.raises(lw.StoreError, match="key of this process is revoked"):
                    act()
            assert stale.verify().ok and len(stale.runs()) == 1
    laptop._store.signer.save(lab.store.folder / "signing.key")
    with pytest.raises(lw.StoreError, match="was revoked"):
        make_lab().run(treat)


@pytest.mark.parametrize("place", ["lab", "its run", "a new run"])
def test_a_record_signed_after_the_revocation_is_named_whatever_its_date(laptop, make_lab, monkeypatch, place):
    lab = make_lab()
    lab.keys.revoke(laptop.first_key)
    chain = {"its run": lab.runs()[0].id, "a new run": "0123456789"}.get(place, place)
    with monkeypatch.context() as past:
        past.setattr(time, "time", lambda: 1e9)
        sign_without_the_trigger(lab, laptop._store.signer, chain, "note", {})
    name = lab._store.head(chain).name
    lab._store.insert_all([next_record(chain, lab._store.head(chain), "note", {}, lab._store.signer)])

    assert lab.verify().error == f"record {name} (note) is signed by the revoked key {laptop.first_key}"
    with pytest.raises(lw.StoreError, match="revoked key"):
        make_lab()._store.read_checked(chain)


def test_a_revoked_key_can_neither_add_a_key_nor_revoke_one(laptop, make_lab):
    lab, thief = make_lab(), Signer.generate()
    lab.keys.add(thief.public.text)
    lab.keys.revoke(thief.key_id)
    before = lab.keys.list()
    for fields in ({"public_key": Signer.generate().public.text}, {"revokes": lab._store.signer.key_id, "kept": []}):
        sign_without_the_trigger(lab, thief, "lab", "key", fields)
    assert lab.keys.list() == before


@pytest.mark.sqlite_only
def test_a_history_that_drops_or_feigns_the_revocation_fails_against_the_new_public_keys(laptop, make_lab):
    lab, stolen, accomplice = make_lab(), laptop._store.signer, Signer.generate()
    lab.backup("rolled-back")
    lab.keys.revoke(laptop.first_key)
    keys = lab.store.folder / "public.pem"
    with lw.Lab(store="rolled-back") as backup:
        assert backup.verify().ok and "was revoked, and the ledger does not" in backup.verify(key=keys).error
        backup.keys.revoke(laptop.first_key)
        assert backup.verify(key=keys).ok

    def feign(store):
        store.insert_all([lab._store.record("lab", 0)])
        store.signer = stolen
        store.tell({"kind": "key", "public_key": accomplice.public.text})
        store.signer = accomplice
        store.tell({"kind": "key", "revokes": stolen.key_id, "kept": []})

    open_store("feigned", True, feign).close()
    with lw.Lab(store="feigned") as feigned:
        assert feigned.verify().ok and not feigned.verify(key=keys).ok


@pytest.mark.sqlite_only
def test_a_crate_needs_a_signer_that_is_not_revoked_and_names_no_other_run(laptop, make_lab):
    lab, verify = make_lab(), lw.Lab.verify_export
    (run,), private = lab.runs(), laptop.run(treat)
    by_laptop, earlier = laptop.export(run, output="by-laptop"), lab.export(run, output="earlier")
    lab.keys.revoke(laptop.first_key)
    later, keys = lab.export(run, output="later"), lab.store.folder / "public.pem"

    assert verify(earlier, key=keys).ok and verify(later, key=keys).ok
    assert "which is revoked" in verify(by_laptop, key=keys).error
    assert "signed by the revoked key" in verify(laptop.export(run, output="stolen")).error
    assert private.id not in (later / "ledger/lab.jsonl").read_text()


@pytest.mark.sqlite_only
def test_services_with_the_new_public_keys_refuse_a_revoked_key(laptop, make_lab):
    lab = make_lab()
    keys, signers = lab.store.folder / "public.pem", (laptop._store.signer, lab._store.signer)
    stolen, sound = (credentials.issue(signer, "anneal", "treat", "1", {}) for signer in signers)
    assert lw.check_credential(stolen, keys, "anneal")
    lab.keys.revoke(laptop.first_key)

    assert lw.check_credential(sound, keys, "anneal")
    with pytest.raises(lw.Refused):
        lw.check_credential(stolen, keys, "anneal")
    with pytest.raises(lw.Refused):
        lw.check_webhook("{}", credentials.sign_webhook(signers[0], "1", "{}"), keys)
    with pytest.raises(ValueError, match="PUBLIC KEY"):  # a service that reads only the first key fails closed
        load_pem_public_key(keys.read_bytes())


@pytest.mark.sqlite_only
def test_a_revocation_that_would_lock_this_host_out_or_names_no_key_is_refused(laptop, make_lab):
    lab = make_lab()
    for key, said in ((lab.keys.show()["key"], "key rotate"), (laptop.first_key[:-1], "Did you mean"), ("", "no key")):
        with pytest.raises(lw.BadInput, match=said):
            lab.keys.revoke(key)
    lab.keys.revoke(laptop.first_key)
    with pytest.raises(lw.BadInput, match="revoked for good"):
        lab.keys.add(laptop._store.signer.public.text)
