"""The weights of a policy as plain data: their names, their description and their file."""
