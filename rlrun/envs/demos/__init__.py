"""Small envs with known best returns, each made to show one feature."""
