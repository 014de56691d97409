"""`Lab` methods that check, test and apply contracts, and deliver notifications."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Contracts(LabBase):
    pass
