"""Where actors run: in this process, in spawned ones, or on Ray."""
