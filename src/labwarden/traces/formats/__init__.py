"""One reader per outside format. `labwarden.traces.detect` chooses among them."""
