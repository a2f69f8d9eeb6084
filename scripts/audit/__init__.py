"""Finds the settings that RLlib accepts and never reads. `docs/settings.md` has the method."""
