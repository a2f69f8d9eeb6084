"""Environments: the base classes, and the adapter that RLlib samples in place of the user's env."""
