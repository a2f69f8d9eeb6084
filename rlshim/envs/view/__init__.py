"""The view: the env that RLlib samples in place of the one that the user wrote."""
