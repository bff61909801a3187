"""`rlrun check`: tests a composition, the user's own parts included, against known answers."""
