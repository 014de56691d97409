"""`Lab` methods that export a run's record."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Exporting(LabBase):
    pass
