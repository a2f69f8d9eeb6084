"""Lets Tune search a config, and run it as a trial."""
