"""Finds the settings that RLlib accepts and never reads. `docs/contributing.md` has the method."""
