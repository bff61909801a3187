id: rlrun.envs.demos.many_actions:ManyActions  # 300 actions, of which 290 fail; best return 4
