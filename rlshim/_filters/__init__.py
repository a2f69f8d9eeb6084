"""Normalises observations, with rlshim's own filter or with RLlib's."""
