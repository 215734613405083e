"""Wrapped tasks for Gymnasium and OpenEnv."""
