"""rlrun."""
