"""The fluent configs, and the building of RLlib's own config from them."""
