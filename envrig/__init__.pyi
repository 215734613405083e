from .core.calls import Reply
from .core.guard import Guard
from .core.interface import SAY_TOOL, TEXT_TOOL, Action, Attachment, Environment, Observation, Task, Tool, Verdict
from .core.layers import Chain, Contract, Stage, Wrapper
from .core.playing import play
from .core.records import Episode, Step
from .core.registry import make
from .core.replay import Replayer
from .core.session import Agent, Session
from .core.skill import Skill
from .core.toolbox import ToolEnvironment, ToolError, tool
from .core.wrapped import WrappedEnvironment, wrap
from .envs.checks.conformance import CheckReport, check
from .envs.serving import to_gymnasium
from .envs.workspaces.workspace import CommandResult, Workspace, WorkspaceSpec
from .experiment.experiment import Experiment
from .experiment.kept import Evaluation, Run
from .experiment.without_folder import compare, evaluate
from .method.protocols import Attempt, Brief, Cluster, Designer, Diagnosis, Link, Miner
from .models.model import Model
from .results.comparison import Comparison
from .results.serving import Bank
from .utils.errors import EnvrigError, LayerError, ModelError, PromptRejectedError, SandboxError

__all__ = [
    "SAY_TOOL",
    "TEXT_TOOL",
    "Action",
    "Agent",
    "Attachment",
    "Attempt",
    "Bank",
    "Brief",
    "Chain",
    "CheckReport",
    "Cluster",
    "CommandResult",
    "Comparison",
    "Contract",
    "Designer",
    "Diagnosis",
    "Environment",
    "EnvrigError",
    "Episode",
    "Evaluation",
    "Experiment",
    "Guard",
    "LayerError",
    "Link",
    "Miner",
    "Model",
    "ModelError",
    "Observation",
    "PromptRejectedError",
    "Replayer",
    "Reply",
    "Run",
    "SandboxError",
    "Session",
    "Skill",
    "Stage",
    "Step",
    "Task",
    "Tool",
    "ToolEnvironment",
    "ToolError",
    "Verdict",
    "Workspace",
    "WorkspaceSpec",
    "WrappedEnvironment",
    "Wrapper",
    "check",
    "compare",
    "evaluate",
    "make",
    "play",
    "to_gymnasium",
    "tool",
    "wrap",
]
