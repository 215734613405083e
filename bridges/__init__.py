"""The environments that ship with envrig."""
