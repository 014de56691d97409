"""`Lab` methods for working with the science team."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Teamwork(LabBase):
    pass
