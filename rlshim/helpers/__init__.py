"""Small tools that several layers use. They know nothing of Ray."""
