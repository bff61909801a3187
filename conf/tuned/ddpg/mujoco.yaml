# @package _global_
defaults:
  - /tuned/td3/mujoco
