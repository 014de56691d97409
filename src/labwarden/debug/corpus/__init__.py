"""Labelled failures, made by running a workflow many times with seeded faults in its effects."""
