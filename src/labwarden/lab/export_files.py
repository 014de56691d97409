"""Writes an export in place of nothing, or of an untouched earlier one. A failure leaves no half-written file."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

from labwarden.errors import BadInput, suggest
from labwarden.lab.export_account import account_of, runs_behind
from labwarden.provenance import otlp, prov_json, report, table
from labwarden.provenance.account import Account
from labwarden.provenance.crate.checking import MANIFEST, verify_crate
from labwarden.provenance.crate.writing import CrateWriter
from labwarden.runs.access import Access, Named
from labwarden.runs.options import PathLike

#: By format, how its file's name ends unless one is given.
FORMATS = {"ro-crate": ".crate", "prov": ".prov.json", "otlp": ".otlp.json", "csv": ".csv", "html": ".html"}
_OTHER_NAMES = {"prov-json": "prov", "rocrate": "ro-crate", "crate": "ro-crate", "otel": "otlp"}
_PROTOBUF = (".pb", ".binpb")


def format_of(format: str | None, output: PathLike | None) -> str:
    if format is None:
        name = os.fspath(output or "").lower()
        found = next((known for known, ending in FORMATS.items() if name.endswith(ending)), None)
        if found is None and name.endswith(".json"):
            raise BadInput(f"{output} could be PROV or OTLP. Name the format.")
        return found or ("otlp" if name.endswith(_PROTOBUF) else "ro-crate")
    if (format := _OTHER_NAMES.get(format.lower(), format.lower())) not in FORMATS:
        raise BadInput(f"There is no format {format!r}. {suggest(format, FORMATS)}")
    return format


def _one_file(account: Account, format: str, output: Path) -> bytes:
    traces = otlp.write_otlp_protobuf if output.suffix in _PROTOBUF else otlp.write_otlp
    writers = {"prov": prov_json.write_prov, "otlp": traces, "csv": table.write_csv, "html": report.write_report}
    return writers[format](account)


def _check_replaceable(folder: Path, run: str) -> None:
    """Only an earlier export of this run, which nobody has touched, is replaced."""
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        earlier = verify_crate(folder) if (folder / MANIFEST).is_file() else None
        if earlier is None or not earlier.ok or earlier.unlisted or earlier.run != run:
            raise BadInput(f"{folder} exists, and is not an untouched export of this run. Name a new or empty folder.")


def _replace_contents(folder: Path, draft: Path) -> None:
    """The folder itself stays, as it may be somebody's working directory."""
    for kept in folder.glob("artifacts/*/*"):
        if not (draft / kept.relative_to(folder)).exists():
            raise BadInput(f"{kept} may be the last copy of that file, and would be lost. Name a new folder.")
    folder.mkdir(exist_ok=True)
    for old in folder.iterdir():
        shutil.rmtree(old) if old.is_dir() else old.unlink()
    for new in draft.iterdir():
        new.rename(folder / new.name)


def export(
    access: Access, run: Named, format: str | None, output: PathLike | None, license: str | None, max_file_mb: float
) -> Path:
    format, journal = format_of(format, output), access.journal(run)
    target = Path(output or f"{journal.run}{FORMATS[format]}").expanduser().resolve()
    is_folder = format == "ro-crate" and target.suffix.lower() != ".zip"
    if is_folder:
        _check_replaceable(target, journal.run)
    elif target.is_dir():
        target /= f"{journal.run}{FORMATS[format]}"
    account = account_of(access.chain(), journal)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
            draft = Path(scratch, "draft")
            if format != "ro-crate":
                draft.write_bytes(_one_file(account, format, target))
            else:
                writer = CrateWriter(account, draft, max_file_mb * 1e6)
                writer.write(access.chain(), runs_behind(access.chain(), journal), license)
                draft = draft if is_folder else Path(shutil.make_archive(str(draft), "zip", draft))
            _replace_contents(target, draft) if is_folder else draft.replace(target)
    except OSError as error:
        raise BadInput(f"Cannot write {target}: {error.strerror}. Choose another place.") from None
    return target
