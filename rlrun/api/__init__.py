"""Builds a run's objects from its config: train, load, resume, export, report."""
