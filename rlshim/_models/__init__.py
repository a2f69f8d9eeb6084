"""`Network`, masks and the central critic."""
