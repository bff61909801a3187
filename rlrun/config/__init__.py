"""Composing and checking a run's config, without torch."""
