defaults:
  - process
  - _self_

backend: ray  # Ray actors
address: null  # a cluster's address; null starts a local Ray
