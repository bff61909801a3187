# Settings of Hydra's plugins that differ from their own defaults, applied when one is chosen.
optuna:
  direction: maximize  # a job returns its evaluation return
  max_failure_rate: 1.0  # a failed trial does not end the search
ray:
  ray:
    init:
      address: local  # a Ray of its own; or a cluster's address
      include_dashboard: false  # it would start a web server
