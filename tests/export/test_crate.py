"""The crate for a referee: it validates, verifies with no lab, and shows any change."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import mutation
import pytest
import rocrate
from export.study import CONTRACT, finished, rewrite, study
from rocrate.rocrate import ROCrate

import labwarden as lw

verify = lw.Lab.verify_export


@pytest.fixture
def lab(make_lab):
    return make_lab(CONTRACT)


@pytest.fixture
def run(lab):
    return finished(lab)


@pytest.fixture
def crate(lab, run):
    return lab.export(run, output="crate")


def test_a_crate_verifies_on_a_machine_with_no_lab(lab, run, cli, store):
    exported = cli("export", run.id[:6], "--format", "ro-crate", "--output", "out/crate", "--json")
    assert (exported.code, exported.json["ok"]) == (0, True)
    shutil.copy(lab.store.folder / "public.pem", "kept.pem")
    lab.close()
    shutil.rmtree(store)
    checked = cli("verify", "out/crate", "--key", "kept.pem", "--json")
    assert (checked.code, checked.json["records"], checked.json["missing"]) == (0, exported.json["records"], [])
    assert not Path(store).exists()
    rewrite("out/crate/ledger/lab.jsonl", "ada", "eve")
    checked = cli("verify", "out/crate")
    assert checked.code == 1
    assert "(decision) does not match its signature" in checked.err


def test_a_crate_holds_the_contract_approvals_and_artifacts(crate):
    assert (crate / "contract.yaml").read_text() == Path("contract.yaml").read_text()
    [request] = json.loads((crate / "approvals.json").read_text())
    assert (request["asked"], request["decisions"][0]["by"]) == ({"energy": -1.25}, "ada")
    assert {path.read_text() for path in crate.glob("artifacts/*/*")} == {"Ni3Al after 5 steps", "Cu after 5 steps"}
    assert not any(b"PRIVATE" in path.read_bytes() for path in crate.rglob("*") if path.is_file())


def test_roc_validator_accepts_a_forks_crate_as_a_process_run_crate(lab, run, needs, tmp_path):
    places = os.pathsep.join([f"{sys.prefix}/roc-validator/bin", os.environ["PATH"]])
    needs(validator := shutil.which("rocrate-validator", path=places), "roc-validator is missing; `make test` has it")
    fork = lab.fork(run, failed=True, set={"relax.steps": 50})
    crate = lab.export(fork, output="crate", license="https://spdx.org/licenses/CC-BY-4.0")
    options = (
        "--offline --cache-path cache -p process-run-crate --no-paging --output-format json --output-file out.json"
    )
    subprocess.run([validator, "-y", "validate", *options.split(), crate], capture_output=True, check=False)
    report = json.loads((tmp_path / "out.json").read_text())
    assert (report["passed"], report["issues"]) == (True, [])


def test_the_rocrate_library_reads_it_and_its_terms_are_the_standards(crate):
    actions = ROCrate(crate).get_by_type("CreateAction")
    assert [action["instrument"]["name"] for action in actions] == ["study", "relax", "relax", "cast"]
    assert actions[1]["result"][1]["name"] == "Ni3Al #1.xyz"
    assert actions[2]["actionStatus"].endswith("FailedActionStatus")
    standard = json.loads((Path(rocrate.__file__).parent / "data/ro-crate.jsonld").read_text())["@context"]
    ours = json.loads((crate / "ro-crate-metadata.json").read_text())["@context"]
    assert ours == {term: standard[term] for term in ours}


def test_a_change_to_any_file_shows_and_so_does_its_loss(crate):
    for path in [path for path in crate.rglob("*") if path.is_file()]:
        content = path.read_bytes()
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        assert not verify(crate).ok, path
        path.unlink()
        assert "missing" in verify(crate).error, path
        path.write_bytes(content)
    (crate / "results.csv").touch()
    assert (verify(crate).ok, verify(crate).unlisted) == (True, ["results.csv"])


def test_a_lost_tail_is_named(crate, run):
    lines = (path := crate / f"ledger/{run.id}.jsonl").read_text().splitlines(keepends=True)
    path.write_text("".join(lines[:-2]))
    assert verify(crate).error == f"record {run.id}:{len(lines) - 2} is missing or replaced"


def test_another_labs_crate_does_not_pass_for_this_one(lab, run, tmp_path):
    with lw.Lab("contract.yaml", tmp_path / "other") as other:
        forged = other.export(finished(other), output="forged")
    assert verify(forged).ok
    assert "not by the given key" in verify(forged, key=lab.store.folder / "public.pem").error


def test_a_seal_shows_that_a_crate_stops_short(lab):
    run = lab.run(study, {"formulas": ["Al"]})
    early = lab.export(run, output="early")
    lab.deny(run.waiting)
    lab.resume(run)
    lab.seal("seal.json")
    assert verify(early).ok
    assert "the seal has this chain up to" in verify(early, seal="seal.json").error
    assert verify(lab.export(run, output="early"), seal="seal.json").ok


@pytest.mark.parametrize("store_kind", ["sqlite", "postgres"])
def test_a_forks_crate_covers_its_ancestors_and_nothing_of_other_runs(lab, run):
    private = lab.run(study, {"formulas": ["Pt"]})
    lab.deny(private.waiting, reason="unpublished")
    child = lab.fork(run, failed=True, set={"relax.steps": 50})
    crate = lab.export(grandchild := lab.fork(child), output="crate")
    assert {path.stem for path in crate.glob("ledger/*")} == {run.id, child.id, grandchild.id, "lab", "values"}
    excerpt = [json.loads(line) for line in (crate / "ledger/lab.jsonl").read_text().splitlines()]
    assert [record["kind"] for record in excerpt] == ["lab", "decision"]
    assert not any(b"unpublished" in path.read_bytes() for path in crate.rglob("*") if path.is_file())
    assert verify(crate).ok
    (crate / "ledger/lab.jsonl").write_text(json.dumps(excerpt[0]) + "\n")
    assert f"which record {run.id}:" in verify(crate).error


def test_files_that_are_gone_or_too_large_are_named_and_not_taken_for_tampering(lab, run, crate):
    next(lab.store.folder.glob("work/*/*/Cu*")).unlink()
    report = verify(lab.export(run, output="second", max_file_mb=17e-6))
    assert report.ok
    assert [note.rpartition("/")[2] for note in report.missing] == [
        "Ni3Al #1.xyz (it is larger than the limit for an export)",
        "Cu #1.xyz (it was missing at the time of export)",
    ]
    with pytest.raises(lw.BadInput, match="last copy"):
        lab.export(run, output=crate)
    assert verify(crate).ok


def test_a_zip_verifies_as_written_or_as_zipped_by_hand(lab, run, crate):
    by_hand = shutil.make_archive("by-hand", "zip", ".", "crate")
    assert verify(lab.export(run, output="crate.zip")).records == verify(by_hand).records == verify(crate).records > 0


def test_secrets_stay_out_of_every_export(lab, run):
    lab.secrets.set("IN_A_FILE", "after 5 steps")
    crate = lab.export(run, output="crate")
    assert list(crate.glob("artifacts/*")) == []
    assert "it holds a secret" in verify(crate).missing[0]
    lab.secrets.set("LATE", "HYPERLINK")
    for format in ("prov", "otlp", "csv", "html"):
        text = lab.export(run, format=format).read_text()
        assert "HYPERLINK" not in text
        assert "[secret LATE]" in text
    with pytest.raises(lw.BadInput, match="cannot be redacted"):
        lab.export(run, output="second")
    assert not Path("second").exists()


def test_bad_input_is_refused_and_nothing_is_overwritten(lab, run, write):
    kept = write("thesis/chapter.tex", "two years")
    for (format, output), said in [
        (("ro-crate", "thesis"), "Name a new or empty folder"),
        (("ro-crate", kept), "Name a new or empty folder"),
        (("csv", kept / "calls.csv"), "Cannot write"),
        (("ro-crat", "x"), "Did you mean 'ro-crate'"),
        ((None, "x.json"), "Name the format"),
    ]:
        with pytest.raises(lw.BadInput, match=said):
            lab.export(run, format=format, output=output)
    for path in ("thesis", kept, "nowhere/at-all"):
        with pytest.raises(lw.BadInput):
            verify(path)
    assert kept.read_text() == "two years"


def test_a_damaged_crate_never_crashes_and_never_verifies(lab, run, crate):
    for name in ("ledger/lab.jsonl", f"ledger/{run.id}.jsonl", "ledger/values.jsonl", "manifest.json"):
        content = (path := crate / name).read_bytes()
        rows = [json.loads(line) for line in ([content] if name == "manifest.json" else content.splitlines())]
        reshaped = ("\n".join(map(json.dumps, changed)).encode() for changed in mutation.reshaped(rows))
        for damaged in [*mutation.splintered(content), *reshaped][::5]:
            path.write_bytes(damaged)
            assert not verify(crate).ok or damaged == content or json.loads(damaged) == rows[0]
        path.write_bytes(content)
    for damaged in list(mutation.splintered(lab.export(run, output="whole.zip").read_bytes()))[::3]:
        Path("damaged.zip").write_bytes(damaged)
        try:
            report = verify("damaged.zip")
        except lw.BadInput:
            continue
        assert report.error or report.run == run.id
