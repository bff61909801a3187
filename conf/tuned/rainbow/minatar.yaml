# @package _global_
defaults:
  - /tuned/dqn/minatar
