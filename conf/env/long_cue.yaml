id: rlrun.envs.demos.cue:Cue  # best return 1 with a memory that spans the delay, and 0 without
kwargs:
  actions: ${oc.select:algo.needs.actions,[discrete]}  # a Box if the algorithm takes no Discrete
  delay: 30  # steps from the cue to the question
