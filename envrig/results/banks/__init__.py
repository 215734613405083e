"""Banks of skills as Agent Skills folders."""
