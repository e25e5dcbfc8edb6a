"""Many fits at once: the users' own experiments as the rows of the engine."""
