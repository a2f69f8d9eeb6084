"""Ray Tune over rlshim's configs."""
