"""Holds a config's settings, and turns them into RLlib's own config."""
