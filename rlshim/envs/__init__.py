"""Environments: the base classes, `adapt`, and all that stands between an env and RLlib."""
