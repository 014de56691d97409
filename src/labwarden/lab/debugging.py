"""`Lab` methods that fork, compare, explain and rehearse runs."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Debugging(LabBase):
    pass
