"""What each algorithm is to learn, and how often. Plain arrays and numbers, with no Ray."""
