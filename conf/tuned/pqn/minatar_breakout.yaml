# @package _global_
defaults:
  - /tuned/pqn/minatar
