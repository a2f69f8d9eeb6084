"""Which policies a config has, which agents they serve, and what each one sees."""
