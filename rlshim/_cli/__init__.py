"""Tools for repositories: they load without Ray, and nothing in the library imports them."""
