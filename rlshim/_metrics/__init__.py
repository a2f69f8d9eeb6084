"""Defines the callbacks that users write, and the `metrics` that they read."""
