"""Holds the algorithm classes and the Tune functions that old scripts import."""
