"""Writes transitions to files, and says where recorded data lies."""
