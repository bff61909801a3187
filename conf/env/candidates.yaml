id: rlrun.envs.demos.candidates:Candidates  # 2 to 100 actions on offer; best return 3
wrappers:
  - _target_: rlrun.envs.tournament.Tournament
    group_size: 6  # candidates shown at a time
