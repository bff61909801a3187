"""One file per algorithm, and the update step that they share."""
