"""The settings of an experiment: their schema, and the file params.yaml."""

from envrig.params.arms import CONTROL, NO_SKILLS, RESHAPED, Arm
from envrig.params.providers import OPENAI_KEY
from envrig.params.roles import DesignerParams, LlmParams, MinerParams, PriceParams
from envrig.params.schema import EnvParams, GateParams, Params, RetrievalParams

__all__ = [
    "CONTROL",
    "NO_SKILLS",
    "OPENAI_KEY",
    "RESHAPED",
    "Arm",
    "DesignerParams",
    "EnvParams",
    "GateParams",
    "LlmParams",
    "MinerParams",
    "Params",
    "PriceParams",
    "RetrievalParams",
]
