"""Holds `Network`, the default network and their parts. It needs no Ray."""
