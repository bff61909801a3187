defaults:
  - _self_
  - env: CartPole-v1
  - model: mlp
  - critic: local
  - replay: none
  - workers: inline
  - callbacks: []
  - algo: ppo
  - optional tuned: ${algo}/${env}
  - recipe: null

seed: 0  # null draws one, and records it
total_steps: 100_000  # calls of env.step, summed over envs; the unit of every interval
num_envs: 8  # over all workers
experiment: rlrun  # the MLflow experiment
device: cpu  # where learning runs: cpu, cuda or cuda:N
threads: null  # torch threads; null chooses by the model's size
compile: false  # compile the update step with torch.compile

eval:
  every: null  # null is a tenth of total_steps; 0 leaves only the final evaluation
  episodes: 20  # per evaluation
  max_steps: 10_000  # cuts an episode in an env that declares no time limit

checkpoint:
  every: null  # null is a fifth of total_steps; 0 leaves only the final checkpoint
  keep: 3  # the latest few, beside the best

log:
  every: null  # steps that each point averages over; null is a hundredth of total_steps

env:
  id: ???  # a Gymnasium or PettingZoo id, or module:name
  kwargs: {}  # constructor arguments
  wrappers: []  # in order: module:Class, or {_target_: module.Class, argument: value}
  log_info: []  # info keys logged at the end of each episode
  info_keys: []  # info keys copied into batch.extras at every step
  requires: {}  # modules to import first, each with the package that brings it
  state:
    source: auto  # the global state for critic=central: auto, env, info, obs or joined
    key: state  # its key in info, or in a Dict observation

model:
  hidden: [64, 64]  # widths of the fully connected layers
  activation: tanh  # tanh, relu, elu, gelu or silu
  normalize: false  # standardise vector observations by running statistics
  vf_share_layers: false  # one trunk for actor and critic
  share_agents: true  # one network for all agents, with an agent id as input
  trunk: null  # {_target_: module.Class}: your own nn.Module, in front of the other layers

hydra:
  job:
    name: rlrun  # in the launchers' logs
    chdir: false  # every job sees the same outputs/ and the same modules of yours
  sweep:
    subdir: ""  # rlrun gives each job a run folder of its own
  output_subdir: null  # recipe.yaml records the config
