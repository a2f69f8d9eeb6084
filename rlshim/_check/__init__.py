"""Checks an env against the contract, and against what training really samples."""
