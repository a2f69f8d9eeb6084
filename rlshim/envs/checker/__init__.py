"""`check_env`: plays an env without RLlib, and reports what is wrong with it."""
