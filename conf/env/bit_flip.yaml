id: rlrun.envs.demos.bit_flip:BitFlip  # match a goal by flipping bits; the best return is about -6.5
kwargs:
  bits: 15  # and as many steps
log_info: [success]
