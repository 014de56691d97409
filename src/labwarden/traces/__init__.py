"""One model of an agent run, and readers that fill it from the formats that people have."""

from labwarden.traces.cases import split_by
from labwarden.traces.companions import Label, read_labels
from labwarden.traces.model import Reading, Step, Trace
from labwarden.traces.sources import read_traces

__all__ = ["Label", "Reading", "Step", "Trace", "read_labels", "read_traces", "split_by"]
