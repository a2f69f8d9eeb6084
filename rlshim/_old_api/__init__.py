"""RLlib's past calls, results, callbacks and models, on top of the rest."""
