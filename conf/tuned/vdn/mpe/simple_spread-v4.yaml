# @package _global_
defaults:
  - /tuned/qmix/mpe/simple_spread-v4
