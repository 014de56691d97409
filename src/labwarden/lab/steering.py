"""`Lab` methods that steer a live run: pausing, stepping, messages and knobs."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Steering(LabBase):
    pass
