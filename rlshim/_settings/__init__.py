"""Settings by themselves: their spellings, their values, and what they are translated for."""
