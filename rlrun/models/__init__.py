"""Trunks and heads. A model keeps nothing between calls."""
