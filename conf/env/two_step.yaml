id: rlrun.envs.demos.two_step:TwoStepGame  # two agents; 8 if they cooperate, and a safe 7
kwargs:
  actions: ${oc.select:algo.needs.actions,[discrete]}  # a Box if the algorithm takes no Discrete
