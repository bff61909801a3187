"""The hooks into a run, and the callbacks that ship with rlrun."""
