"""All that differs between RLlib's two API stacks."""
