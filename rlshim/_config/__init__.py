"""These are the fluent config classes that users call."""
