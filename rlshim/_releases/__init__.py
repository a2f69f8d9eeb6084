"""All that rlshim knows about Ray releases, as data. Nothing else compares versions."""
