id: rlrun.envs.demos.bit_flip:BitFlip  # match a goal by flipping bits; -7 is near the best return
kwargs:
  bits: 15  # and as many steps
log_info: [success]
