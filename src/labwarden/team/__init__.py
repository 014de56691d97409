"""The science team: six roles, and five ways for them to work with a scientist. docs/team.md is the guide."""

from labwarden.team.board import Board, Card
from labwarden.team.consulting import consult
from labwarden.team.forms import Form, TaskForm
from labwarden.team.grounding import Grounding, Recommendation, UndoPath, clarify
from labwarden.team.lessons import adjust
from labwarden.team.nudges import Nudge, Schedule
from labwarden.team.plans import Abort, Plan, Step
from labwarden.team.reviewing import review
from labwarden.team.roles.analyst import Summary, analyst
from labwarden.team.roles.archivist import Recollection, archivist
from labwarden.team.roles.critic import Critique, Provider, critic
from labwarden.team.roles.operator import Report, operator, roll_back, run_steps
from labwarden.team.roles.planner import planner
from labwarden.team.roles.scout import Lead, scout
from labwarden.team.space import Candidate, Goal, Observation, read_candidates
from labwarden.team.study import Outcome, Study

__all__ = [
    "Abort", "Board", "Candidate", "Card", "Critique", "Form", "Goal", "Grounding", "Lead", "Nudge", "Observation",
    "Outcome", "Plan", "Provider", "Recollection", "Recommendation", "Report", "Schedule", "Step", "Study", "Summary",
    "TaskForm", "UndoPath", "adjust", "analyst", "archivist", "clarify", "consult", "critic", "operator", "planner",
    "read_candidates", "review", "roll_back", "run_steps", "scout",
]  # fmt: skip
