"""One peer on one workload of the speed benchmark, in the peers' own environment.

python -m tests.benchmarks.peers PEER WORKLOAD WARM_UP
"""

import math
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tests.benchmarks.turns import Turns

PPO = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "learning_rate": 3e-4}
REPLAY = {"learning_starts": 100, "gradient_steps": 1, "buffer_size": 100_000}
DQN = {**REPLAY, "train_freq": 4, "batch_size": 64, "learning_rate": 1e-4}
BASELINES = {  # class, env, number of envs, layer widths, other arguments
    "ppo": ("PPO", "CartPole-v1", 8, [64, 64], PPO),
    "a2c": ("A2C", "CartPole-v1", 8, [64, 64], {"n_steps": 5, "learning_rate": 7e-4}),
    "recurrent_ppo": ("RecurrentPPO", "CartPole-v1", 8, [64, 64], PPO),
    "dqn": (
        *("DQN", "CartPole-v1", 1, [64, 64]),
        {**DQN, "target_update_interval": 1000, "exploration_fraction": 1e-6},
    ),
    "sac": ("SAC", "Pendulum-v1", 1, [256, 256], {**REPLAY, "train_freq": 1, "batch_size": 256}),
    "half_cheetah": ("PPO", "HalfCheetah-v5", 1, [64, 64], {}),
    "pong": ("PPO", "PongNoFrameskip-v4", 8, [], PPO),
}
MODULES = {"sb3": "stable_baselines3", "sb3-contrib": "sb3_contrib", "sbx": "sbx"}


def baselines(peer, workload, turns):
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from torch.optim.optimizer import register_optimizer_step_post_hook

    torch.set_num_threads(1)
    name, env_id, envs, widths, arguments = BASELINES[workload]
    network = {"net_arch": widths}
    if workload == "recurrent_ppo":
        network["lstm_hidden_size"] = 64
    model = getattr(__import__(MODULES[peer]), name)(
        {"recurrent_ppo": "MlpLstmPolicy", "pong": "CnnPolicy"}.get(workload, "MlpPolicy"),
        vector_env(workload, env_id, envs),
        policy_kwargs=network,
        seed=0,
        device="cpu",
        **arguments,
    )
    stepped = Counter()  # SAC has three optimisers, and each steps once in a gradient step
    register_optimizer_step_post_hook(lambda optimizer, *_: stepped.update([optimizer]))

    class TakeTurns(BaseCallback):
        def _on_rollout_start(self):
            gradient_steps = max(stepped.values(), default=math.nan)  # JAX's are not counted
            if not turns.go_on(model.num_timesteps, gradient_steps):
                sys.exit()

        def _on_step(self):
            return True

    model.learn(10**9, TakeTurns())


def vector_env(workload, env_id, envs):
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

    if workload == "pong":
        import ale_py  # noqa: F401 (registers the games)

        return VecFrameStack(make_atari_env(env_id, envs, seed=0), 4)
    made = make_vec_env(env_id, envs, seed=0)
    return VecNormalize(made) if workload == "half_cheetah" else made


def rllib(workload, turns):
    # Without these, Ray reports usage and asks the cloud metadata addresses who hosts it.
    os.environ["HOME"] = home = tempfile.mkdtemp()
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ["RAY_USAGE_STATS_ENABLED"] = os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["RAY_USAGE_STATS_REPORT_URL"] = "http://127.0.0.1:9/"
    import ray
    from ray.rllib.algorithms import impala, ppo
    from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

    ray.init(address="local", include_dashboard=False, num_cpus=2, log_to_driver=False)
    if workload == "ppo":
        config = ppo.PPOConfig().env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        config.training(
            train_batch_size_per_learner=1024, minibatch_size=256, num_epochs=4, lr=3e-4
        )
    else:
        config = impala.IMPALAConfig().reporting(min_time_s_per_iteration=1)
        config.env_runners(
            num_env_runners=1, num_envs_per_env_runner=16, rollout_fragment_length=32
        )
        config.training(train_batch_size_per_learner=512, lr=5e-4).learners(num_learners=0)
    network = DefaultModelConfig(fcnet_hiddens=[64, 64], vf_share_layers=False)
    algorithm = config.environment("CartPole-v1").rl_module(model_config=network).build_algo()
    steps = 0
    while True:
        sampled = algorithm.train().get("env_runners", {})
        before, steps = steps, sampled.get("num_env_steps_sampled_lifetime", steps)
        if steps > before and not turns.go_on(steps):
            break
    algorithm.stop()
    ray.shutdown()


if __name__ == "__main__":
    peer, workload, warm_up = sys.argv[1:]
    if peer == "rllib":
        rllib(workload, Turns(int(warm_up)))
    else:
        baselines(peer, workload, Turns(int(warm_up)))
