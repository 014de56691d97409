"""`Lab` as the fronts get it. Each subject is a file beside this one. `public.py` adds what starts a front."""

from __future__ import annotations

from labwarden.lab.controls import Controls
from labwarden.lab.diagnosis import Diagnosis
from labwarden.lab.forks import Forks
from labwarden.lab.groups.board import Board
from labwarden.lab.groups.contracts import Contracts
from labwarden.lab.groups.forms import Forms
from labwarden.lab.groups.grants import Grants
from labwarden.lab.groups.people import People, Secrets
from labwarden.lab.groups.plans import Plans
from labwarden.lab.groups.preferences import Preferences
from labwarden.lab.groups.store import Keys, StoreGroup
from labwarden.lab.oversight import Oversight
from labwarden.lab.overview import Overview
from labwarden.lab.records import Records
from labwarden.lab.rehearsals import Rehearsals
from labwarden.lab.requests import Requests
from labwarden.lab.runs import Runs
from labwarden.lab.team import Team


class CoreLab(Runs, Requests, Controls, Overview, Forks, Diagnosis, Rehearsals, Oversight, Records, Team):
    @property
    def board(self) -> Board:
        return Board(self)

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
