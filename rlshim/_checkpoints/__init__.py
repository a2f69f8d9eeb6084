"""Saving and restoring a built algorithm, and moving its weights."""
