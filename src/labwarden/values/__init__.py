"""Values as the ledger holds them: canonical encoding, digests, units, files and conditions."""
