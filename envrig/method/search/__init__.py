"""The search for a first win, which needs no model: it builds wrappers from the agent's own rollouts."""
