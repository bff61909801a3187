# @package _global_
# VDN (Sunehag et al. 2018) is QMIX with a plain sum for its mixer.
defaults:
  - qmix
  - _self_

critic:
  mixer: vdn
