"""`Lab` methods that find why runs failed."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Diagnosing(LabBase):
    pass
