"""Acts with one policy, whether it is live or comes from a weights file."""
