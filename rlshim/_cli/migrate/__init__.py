"""`rlshim migrate`: points an RLlib project's imports at rlshim, and lists what is left to do."""
