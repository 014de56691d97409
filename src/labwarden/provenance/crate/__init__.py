"""A run as an RO-Crate that can be verified with no lab."""
