"""The one object through which notebooks, commands and every other front work."""

from __future__ import annotations

from labwarden.lab.connecting import Connecting
from labwarden.lab.contracts import Contracts
from labwarden.lab.debugging import Debugging
from labwarden.lab.deciding import Deciding
from labwarden.lab.diagnosing import Diagnosing
from labwarden.lab.exporting import Exporting
from labwarden.lab.governing import Governing
from labwarden.lab.inspecting import Inspecting
from labwarden.lab.measuring import Measuring
from labwarden.lab.operating import Operating
from labwarden.lab.running import Running
from labwarden.lab.serving import Serving
from labwarden.lab.steering import Steering
from labwarden.lab.teamwork import Teamwork


class Lab(
    Serving,
    Measuring,
    Operating,
    Connecting,
    Teamwork,
    Diagnosing,
    Exporting,
    Contracts,
    Debugging,
    Steering,
    Governing,
    Deciding,
    Running,
    Inspecting,
):
    """A store, and the contract that new runs get. Each group of methods has its own module."""
