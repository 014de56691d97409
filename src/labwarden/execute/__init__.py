"""One attempt at a call: in a thread, a pool or a batch job. Nothing here knows the gate."""
