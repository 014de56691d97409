"""`Lab` methods for a shared store and its workers."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Operating(LabBase):
    pass
