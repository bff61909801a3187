# Settings of Hydra's plugins that differ from their own defaults, applied when one is chosen.
submitit_slurm:
  max_num_timeout: 20  # times that a job is requeued at its time limit
