"""Calls as Slurm batch jobs."""
