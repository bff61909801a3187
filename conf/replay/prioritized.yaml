defaults:
  - uniform
  - _self_

priority:
  alpha: 0.6  # rows are drawn in proportion to |TD error| to this power
  beta: 0.4  # the importance weights' exponent at the start; it reaches 1 at the end
