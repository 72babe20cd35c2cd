"""Linear time-invariant systems, for design and analysis. Nothing here runs in a tick."""
