"""What happened, as every front and export tells it. Counts, outcomes and marks are worked out only here."""
