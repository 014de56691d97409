"""The one object through which notebooks, commands and every other front work."""

from __future__ import annotations

from labwarden.lab.browsing import Browsing
from labwarden.lab.connecting import Connecting
from labwarden.lab.controls import Steering
from labwarden.lab.debugging import Debugging
from labwarden.lab.diagnosis import Diagnosing
from labwarden.lab.groups.board import Board
from labwarden.lab.groups.cards import Cards
from labwarden.lab.groups.contracts import Contracts
from labwarden.lab.groups.forms import Forms
from labwarden.lab.groups.grants import Grants
from labwarden.lab.groups.keys import Keys
from labwarden.lab.groups.mcp import Mcp
from labwarden.lab.groups.people import People
from labwarden.lab.groups.plans import Plans
from labwarden.lab.groups.preferences import Preferences
from labwarden.lab.groups.secrets import Secrets
from labwarden.lab.groups.store import StoreGroup
from labwarden.lab.measuring import Measuring
from labwarden.lab.operating import Operating
from labwarden.lab.oversight import Governing
from labwarden.lab.overview import Inspecting
from labwarden.lab.records import Exporting
from labwarden.lab.showing import Showing
from labwarden.lab.team import Teamwork


class Lab(
    Browsing,
    Showing,
    Measuring,
    Operating,
    Connecting,
    Teamwork,
    Diagnosing,
    Exporting,
    Debugging,
    Steering,
    Governing,
    Inspecting,
):
    """A store, and the contract that new runs get. Each command is a method, and each group of them an attribute."""

    @property
    def board(self) -> Board:
        return Board(self)

    @property
    def cards(self) -> Cards:
        return Cards(self)

    @property
    def contracts(self) -> Contracts:
        return Contracts(self)

    @property
    def forms(self) -> Forms:
        return Forms(self)

    @property
    def grants(self) -> Grants:
        return Grants(self)

    @property
    def keys(self) -> Keys:
        return Keys(self)

    @property
    def mcp(self) -> Mcp:
        return Mcp(self)

    @property
    def people(self) -> People:
        return People(self)

    @property
    def plans(self) -> Plans:
        return Plans(self)

    @property
    def preferences(self) -> Preferences:
        return Preferences(self)

    @property
    def secrets(self) -> Secrets:
        return Secrets(self)

    @property
    def store(self) -> StoreGroup:
        return StoreGroup(self)
