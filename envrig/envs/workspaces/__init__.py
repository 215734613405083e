"""Containers and folders in which an agent runs commands."""
