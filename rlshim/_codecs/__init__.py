"""One encoding of spaces, as data, for training, weights files and acting without Ray."""
