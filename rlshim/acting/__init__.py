"""`Actor`, on a live algorithm or on a weights file. Only `live` and `describing` need Ray."""
