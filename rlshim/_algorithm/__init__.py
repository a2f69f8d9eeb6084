"""Holds what a built algorithm knows of its config, and records its episodes and results."""
