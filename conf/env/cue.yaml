id: rlrun.envs.demos.cue:Cue  # best return 1 with memory, and 0 without
kwargs:
  actions: ${oc.select:algo.needs.actions,[discrete]}  # a Box if the algorithm takes no Discrete
