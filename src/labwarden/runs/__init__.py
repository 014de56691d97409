"""Starts, resumes, cancels, forks and undoes runs, and finds those that are due."""
