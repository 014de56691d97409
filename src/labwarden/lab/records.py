"""`Lab` methods that prove the record and keep it: verify, seal, export and back up."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, StoreError
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger import index
from labwarden.ledger.opening import store_location
from labwarden.runs.options import PathLike
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.ledger.verification import Verification
    from labwarden.provenance.crate.checking import CrateVerification


class Records(LabBase):
    def verify(
        self, run: str | Run | None = None, *, key: PathLike | None = None, seal: PathLike | None = None
    ) -> Verification:
        """Check one run, or the whole lab. `key` is a public key that you kept, and `seal` a seal."""
        from labwarden.ledger.keys import KeyFile
        from labwarden.ledger.seal import read_seal, verify_store

        if isinstance(run, os.PathLike) or (isinstance(run, str) and ("." in run or "/" in run)):
            raise BadInput(f"{run} is not a run's id. Check an exported crate with `lab.verify_export`.")
        public, sealed = key and KeyFile.read(Path(key)), seal and read_seal(Path(seal))
        return verify_store(self._store, self._access.run_id(run) if run else None, public or None, sealed or None)

    def seal(self, output: PathLike | None = None) -> dict[str, str]:
        """A signed head over all chains. Keep it away from the store, and give it to `verify` later."""
        from labwarden.ledger.seal import make_seal

        if error := self.verify().error:
            raise StoreError(f"The ledger does not verify, so it was not sealed: {error}. Restore it from a backup.")
        seal = make_seal(self._store)
        if output is not None:
            try:
                Path(output).write_text(json.dumps(seal, indent=2) + "\n")
            except OSError as failure:
                raise BadInput(f"Cannot write {output}: {failure.strerror}. Choose another place.") from None
        return seal

    def reindex(self) -> None:
        """Derive the index tables again from the ledger."""
        self._access.person("admin")
        index.rebuild(self._store)

    def export(
        self,
        run: str | Run,
        *,
        format: str | None = None,
        output: PathLike | None = None,
        license: str | None = None,
        max_file_mb: float = 100,
    ) -> Path:
        """Write a run as `ro-crate`, `prov`, `otlp`, `csv` or `html`. With no format, the output's name decides.

        A crate is a folder, or a zip if its name says so. It names, but leaves out, files over `max_file_mb`.
        """
        from labwarden.lab.export_files import export

        return export(self._access, run, format, output, license, max_file_mb)

    @staticmethod
    def verify_export(
        crate: PathLike, *, key: PathLike | None = None, seal: PathLike | None = None
    ) -> CrateVerification:
        """Check a crate. It needs no lab. Give the lab's public key, or it shows only that the crate is consistent."""
        from labwarden.ledger.keys import KeyFile
        from labwarden.ledger.seal import read_seal
        from labwarden.provenance.crate.checking import verify_crate

        public, sealed = KeyFile.read(Path(key)) if key else None, read_seal(Path(seal)) if seal else None
        return verify_crate(Path(crate).expanduser(), public, sealed)

    def backup(self, folder: PathLike, *, keys: bool = True) -> Row:
        """A verified copy of the lab as it is now, which is itself a store. Runs may be live.

        With `keys` it holds this host's signing key and secrets, without which it can be read but not continued.
        """
        from labwarden.ledger.copying import copy_lab

        if "://" in os.fspath(folder) or not os.fspath(folder):
            raise BadInput("A backup goes to a folder. To move the lab to a server, use `labwarden store copy`.")
        self._access.person("admin" if keys else "view")
        return vars(copy_lab(self._store, store_location(folder), private=keys, gather=True))
