"""Wrap an environment so that it drills what an agent gets wrong."""

from envrig.core.interface import Action, Attachment, Environment, Observation, Task, Tool, Verdict
from envrig.core.layers import Chain, Contract, Stage, Wrapper
from envrig.core.records import Episode, Step
from envrig.core.session import Agent, Session, play
from envrig.core.skill import Skill
from envrig.core.wrapped import WrappedEnvironment, wrap
from envrig.errors import EnvrigError, LayerError
from envrig.plugins import make

__all__ = [
    "Action",
    "Agent",
    "Attachment",
    "Chain",
    "Contract",
    "Environment",
    "EnvrigError",
    "Episode",
    "LayerError",
    "Observation",
    "Session",
    "Skill",
    "Stage",
    "Step",
    "Task",
    "Tool",
    "Verdict",
    "WrappedEnvironment",
    "Wrapper",
    "make",
    "play",
    "wrap",
]
