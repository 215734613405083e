"""The built-in agents: offline, a model, and a command."""
