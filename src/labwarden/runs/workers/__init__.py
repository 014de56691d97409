"""`labwarden worker`: the ledger says which runs are due, and DBOS hands each to one worker."""
