id: rlrun.envs.demos.sparse_maze:SparseMaze  # one reward, 30 moves away; best return 1
kwargs:
  max_episode_steps: 100  # a longer limit makes the goal easier to find by chance
log_info: [success]  # the share of episodes that reach the goal
