"""Environments: the base classes, the view that RLlib sees, foreign envs and the checker."""
