"""`lw.remote`: other people's A2A agents as gated tools."""

from labwarden.connect import need_extra

need_extra("a2a", "Calling over A2A", "a2a")
