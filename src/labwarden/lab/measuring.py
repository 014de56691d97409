"""`Lab` methods that measure how the collaboration is going."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Measuring(LabBase):
    pass
