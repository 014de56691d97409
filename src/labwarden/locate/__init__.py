"""Fault localization: which agent, action and condition set the failed runs apart, and where."""

from labwarden.locate.confirmation import Confirmation, StepSearch
from labwarden.locate.evaluation import Evaluation, evaluate
from labwarden.locate.families import Condition
from labwarden.locate.methods import locate
from labwarden.locate.results import Localization, Place, RankedRun, Suspect

__all__ = [
    "Condition",
    "Confirmation",
    "Evaluation",
    "Localization",
    "Place",
    "RankedRun",
    "StepSearch",
    "Suspect",
    "evaluate",
    "locate",
]
