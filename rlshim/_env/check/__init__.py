"""`check_env`, which plays an env without RLlib, and the check on real training batches."""
