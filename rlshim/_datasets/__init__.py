"""Reads recorded transitions, and gives them to an env runner."""
