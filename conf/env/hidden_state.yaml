id: rlrun.envs.demos.hidden_state:HiddenState  # two agents, a global state in info; best return 5
kwargs:
  actions: ${oc.select:algo.needs.actions,[discrete]}  # a Box if the algorithm takes no Discrete
