# @package _global_
defaults:
  - /tuned/qmix/two_step
