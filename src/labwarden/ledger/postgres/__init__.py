"""The store for a team, on PostgreSQL."""
