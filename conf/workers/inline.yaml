backend: inline  # envs step in the learner's process, and runs repeat bit for bit
