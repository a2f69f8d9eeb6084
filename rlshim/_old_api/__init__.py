"""Serves RLlib's past calls, results, callbacks and models on a built algorithm."""
