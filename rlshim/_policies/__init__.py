"""Which policies a config has, which agents they serve, and how that changes in self-play."""
