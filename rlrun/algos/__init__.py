"""One file per algorithm, and the update step that they share. Subclass any of these."""

from rlrun.algos.a2c import A2C
from rlrun.algos.dqn import DQN
from rlrun.algos.impala import IMPALA
from rlrun.algos.impala_softmax import ImpalaSoftmax
from rlrun.algos.policy_gradient import PolicyGradient
from rlrun.algos.ppo import PPO
from rlrun.algos.pqn import PQN
from rlrun.algos.sac import SAC
from rlrun.algos.td3 import TD3

__all__ = ["A2C", "DQN", "IMPALA", "PPO", "PQN", "SAC", "TD3", "ImpalaSoftmax", "PolicyGradient"]
