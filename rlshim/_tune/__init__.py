"""Runs Ray Tune over one of rlshim's configs."""
