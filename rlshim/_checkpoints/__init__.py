"""Saves and restores whole algorithms, within one release."""
