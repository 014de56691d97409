"""Three tasks for `labwarden corpus`. Their instruments are simulated and their models are scripted."""
