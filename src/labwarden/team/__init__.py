"""The science team: six roles, and five ways for them to work with a scientist. docs/team.md is the guide."""

from labwarden.team.adjusting import adjust
from labwarden.team.board import Board
from labwarden.team.consulting import consult
from labwarden.team.forms import Form, TaskForm
from labwarden.team.grounding import Recommendation, clarify
from labwarden.team.nudges import Nudge
from labwarden.team.plans import Abort, Plan, Step
from labwarden.team.reviewing import review
from labwarden.team.roles.analyst import analyst
from labwarden.team.roles.archivist import archivist
from labwarden.team.roles.composer import compose
from labwarden.team.roles.critic import critic
from labwarden.team.roles.operator import operator, run_steps
from labwarden.team.roles.planner import planner
from labwarden.team.roles.scout import scout
from labwarden.team.space import Candidate, Goal, Observation, read_candidates
from labwarden.team.study import Study

__all__ = [
    "Abort", "Board", "Candidate", "Form", "Goal", "Nudge", "Observation", "Plan", "Recommendation", "Step", "Study",
    "TaskForm", "adjust", "analyst", "archivist", "clarify", "compose", "consult", "critic", "operator", "planner",
    "read_candidates", "review", "run_steps", "scout",
]  # fmt: skip
