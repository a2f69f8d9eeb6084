"""Saving and restoring, and weights that outlive their release."""
