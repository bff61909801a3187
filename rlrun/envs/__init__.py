"""Gymnasium and PettingZoo envs behind one array interface, wrappers and demo envs."""
