"""How the collaboration is going: facts read from the ledger, measures of them, and those in words."""
