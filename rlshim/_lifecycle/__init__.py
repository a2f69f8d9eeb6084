"""Keeps a built algorithm true to its config, from its build to its end."""
