"""The rows of docs/results.md: what is run, what it should reach, and what is published."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    overrides: str
    target: float
    published: str = ""
    seeds: int = 3
    episodes: int = 100  # of the final evaluation
    every_seed: bool = False  # the target holds for the worst seed, not only the median
    metric: str = "eval/return"
    curve: str = "episode/return"
    before: tuple[str, ...] = ()  # commands that make what the row needs

    @property
    def name(self):
        words = re.sub(r"[\w.+]+=|mpe/", "", self.overrides)
        return re.sub(r"[ /]", "_", words)


def five(*row, **more):
    return Target(*row, seeds=5, **more)


EXPERT = (
    "algo=ppo env=CartPole-v1 seed=10 eval.every=0 hydra.run.dir=expert",
    "record expert data=cartpole/expert-v0 episodes=20",
)

TARGETS = [
    Target("algo=ppo env=HalfCheetah-v5", 4500, "Tianshou 5,784; Zoo 5,819; CleanRL 1,443", 3, 20),
    Target("algo=ppo env=Hopper-v5", 2400, "Tianshou 2,609; Zoo 2,410; CleanRL 2,383", 3, 20),
    Target("algo=ppo env=Walker2d-v5", 3300, "Tianshou 3,589; Zoo 3,479; CleanRL 2,288", 3, 20),
    Target("algo=sac env=HalfCheetah-v5", 5500, "SAC 6,156; DroQ 7,744; CrossQ 8,112", 3, 20),
    Target(
        "algo=dqn env=PongNoFrameskip-v4 replay=prioritized",
        10,
        "To reach 18: DQN 1.0M, PPO 1.95M steps",
        1,
        10,
    ),
    Target("algo=ppo env=MiniGrid-DoorKey-5x5-v0", 0.9, "Zoo 0.96"),
    Target("algo=ppo env=MiniGrid-DoorKey-5x5-v0 precision=bf16", 0.9),
    Target("algo=pqn env=minatar", 15, "DQN 9"),
    Target("algo=dqn env=minatar_breakout model=cnn", 8, "Its authors' DQN: about 8"),
    Target("algo=pqn env=CartPole-v1", 475, "Its authors' 495"),
    Target("algo=sac env=CartPole-v1", 475),
    Target("algo=ppo env=long_cue model=transformer", 0.9),
    Target("algo=dqn env=bit_flip replay=hindsight", 0.9, metric="eval/info/success"),
    Target("algo=bc data=cartpole/expert-v0", 475, curve="loss/policy", before=EXPERT),
    Target("algo=qmix env=two_step", 8, "Rashid et al. 2018: 8"),
    Target("algo=vdn env=two_step", 7, "Rashid et al. 2018: 7"),
    Target("algo=vdn env=mpe/simple_spread-v4", -20, "VDN -18.2 at 1M"),
    Target("algo=mappo env=mpe/simple_spread-v4", -19, "XuanCe -19.8 at 1M"),
    Target("algo=mappo env=mpe/simple_speaker_listener-v4", -10),
    Target("algo=maddpg env=simple_spread_continuous", -21, "XuanCe -26.7 at 1M"),
    five("algo=impala_softmax env=CartPole-v1", 475, every_seed=True),
    five("algo=impala_softmax env=Acrobot-v1", -100),
    five("algo=impala env=CartPole-v1", 475),
    five("algo=a2c env=CartPole-v1", 475, "Zoo 500"),
    five("algo=a3c env=CartPole-v1", 475),
    five("algo=ppo env=CartPole-v1", 495, "Zoo 500"),
    five("algo=ppo env=Acrobot-v1", -85, "CleanRL -86.4"),
    five("algo=ppo env=Pendulum-v1", -200, "Zoo -172 at 100k, with gSDE"),
    five("algo=ppo env=LunarLander-v3", 240, "Zoo 242, on v2"),
    five("algo=ppo env=cartpole_no_velocity model=lstm", 475),
    five("algo=dqn env=CartPole-v1", 475, "Zoo 500"),
    Target("algo=dqn env=Acrobot-v1", -85, "Zoo -76.6"),
    Target("algo=dqn env=MountainCar-v0", -115, "Zoo -100.8"),
    five("algo=sac env=Pendulum-v1", -170, "Zoo -157"),
    five("algo=td3 env=Pendulum-v1", -170, "Zoo -152"),
    five("algo=ddpg env=Pendulum-v1", -170),
]
