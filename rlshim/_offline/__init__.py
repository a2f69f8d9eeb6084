"""Recorded transitions: writing them, and training from them."""
