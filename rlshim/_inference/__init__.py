"""`Actor` and `evaluate`, on a live algorithm or on a weights file."""
