"""Builds the objects of a run from its config, and refuses what cannot be built."""
