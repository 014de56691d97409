"""`Lab` methods that supervise agents from other frameworks."""

from __future__ import annotations

from labwarden.lab.base import LabBase


class Connecting(LabBase):
    pass
