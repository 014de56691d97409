"""Who may do what: contracts, the gate, budgets, people, requests and decisions, credentials."""
