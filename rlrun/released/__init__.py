"""Keeps earlier releases' names and stored files working. It holds only aliases and migrations."""
