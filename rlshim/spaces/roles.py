"""The two spaces that each agent has."""

ROLES = ("observation", "action")
