"""The files that `labwarden init` copies."""
