"""Reads and writes stored files, on disk or at a URI, without running anything in them."""
