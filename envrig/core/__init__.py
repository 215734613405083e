"""The interface, layers, the sandbox, and one episode."""

from envrig.core.interface import SAY_TOOL, TEXT_TOOL, Action, Attachment, Environment, Observation, Task, Tool, Verdict
from envrig.core.layers import Chain, Contract, Layer, Stage, Wrapper
from envrig.core.playing import play
from envrig.core.records import Ending, Episode, Outcome, Step
from envrig.core.replay import Replayer
from envrig.core.session import Session
from envrig.core.skill import Skill
from envrig.core.wrapped import WrappedEnvironment, wrap

__all__ = [
    "SAY_TOOL",
    "TEXT_TOOL",
    "Action",
    "Attachment",
    "Chain",
    "Contract",
    "Ending",
    "Environment",
    "Episode",
    "Layer",
    "Observation",
    "Outcome",
    "Replayer",
    "Session",
    "Skill",
    "Stage",
    "Step",
    "Task",
    "Tool",
    "Verdict",
    "WrappedEnvironment",
    "Wrapper",
    "play",
    "wrap",
]
