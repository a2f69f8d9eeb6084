"""Samples simulators that step many copies of an env in one call."""
