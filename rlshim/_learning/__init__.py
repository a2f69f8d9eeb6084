"""Works out value targets and the ratio of updates, and finds what training has changed."""
