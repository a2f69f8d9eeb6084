"""rlshim inside a built algorithm: what it knows of its config, and the hooks that keep it true."""
