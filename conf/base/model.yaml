# @package _global_
model:
  hidden: [64, 64]  # widths of the fully connected layers
  activation: tanh  # tanh, relu, elu, gelu or silu
  normalize: false  # standardise vector observations by running statistics
  vf_share_layers: false  # one trunk for actor and critic
  share_agents: true  # one network for all agents, with an agent id as input
  trunk: null  # {_target_: module.Class}: your own nn.Module, in front of the other layers
