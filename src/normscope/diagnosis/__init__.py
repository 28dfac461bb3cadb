"""Finding what went wrong in a run, and what to change, from its directory alone."""
