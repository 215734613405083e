"""A scripted endpoint, for tests that need a model's protocol and no real answers."""

from envrig.testing.endpoint import FAULTS, Response, ScriptedEndpoint
from envrig.testing.script import play_every_role

__all__ = ["FAULTS", "Response", "ScriptedEndpoint", "play_every_role"]
