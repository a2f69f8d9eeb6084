"""Plans each policy's codecs, model and mask, and maps agents to policies."""
