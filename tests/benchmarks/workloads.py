"""The speed workloads: the same envs, networks, batches and gradient steps for everyone."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Workload:
    overrides: str  # rlrun's; peers.py holds the same settings in each peer's words
    steps: int  # rlrun logs and saves as often as in a run this long, of about 20 seconds
    warm_up: int  # steps that are not timed
    peers: tuple[str, ...]  # ratios are to the first
    target: float | None  # as a ratio to the first peer. None: no slower than the release
    compiled_target: float | None = None
    cores: int = 1
    repeats: int = 31  # fewer where one round takes seconds
    has_bare_loop: bool = False  # in bare.py
    float32_twin: str | None = None  # the workload that the release and the peers run in its place


PPO = "algo=ppo num_envs=8 algo.rollout_steps=128 algo.epochs=4 algo.batch_size=256 algo.lr=3e-4"

WORKLOADS = {
    "ppo": Workload(
        f"{PPO} env=CartPole-v1 model.hidden=[64,64] model.activation=tanh",
        steps=400_000,
        warm_up=4096,
        peers=("sb3", "sbx", "rllib"),
        target=2.6,
        compiled_target=4.7,
        has_bare_loop=True,
    ),
    "a2c": Workload(
        "algo=a2c env=CartPole-v1 num_envs=8 algo.rollout_steps=5 algo.lr=7e-4 "
        "algo.optimizer=rmsprop model.hidden=[64,64] model.activation=tanh",
        steps=300_000,
        warm_up=3200,
        peers=("sb3",),
        target=2.6,
        compiled_target=5.5,
        has_bare_loop=True,
    ),
    "recurrent_ppo": Workload(
        f"{PPO} env=CartPole-v1 model=lstm model.memory=64 model.hidden=[64,64] "
        "model.activation=tanh",
        steps=80_000,
        warm_up=2048,
        peers=("sb3-contrib",),
        target=None,
    ),
    "dqn": Workload(
        "algo=dqn env=CartPole-v1 num_envs=1 algo.rollout_steps=4 algo.updates=1 algo.lr=1e-4 "
        "algo.batch_size=64 algo.warmup_steps=100 algo.double=false algo.target_every=1000 "
        "algo.lr_end=null algo.dueling=false algo.huber=true "
        "algo.epsilon_fraction=1e-6 model.hidden=[64,64] model.activation=relu",
        steps=60_000,
        warm_up=1000,
        peers=("sb3", "sbx"),
        target=2,
        compiled_target=5,
        has_bare_loop=True,
    ),
    "sac": Workload(
        "algo=sac env=Pendulum-v1 num_envs=1 algo.rollout_steps=1 algo.updates=1 algo.lr=3e-4 "
        "algo.batch_size=256 algo.warmup_steps=100 model.hidden=[256,256] model.activation=relu",
        steps=2000,
        warm_up=150,
        peers=("sb3", "sbx"),
        target=1.4,
        compiled_target=None,  # but ahead of SBX
        has_bare_loop=True,
    ),
    "impala": Workload(
        "algo=impala env=CartPole-v1 num_envs=16 algo.rollout_steps=32 workers=process "
        "workers.count=1 algo.lr=5e-4 model.hidden=[64,64] model.activation=tanh",
        steps=800_000,
        warm_up=10_240,
        peers=("rllib",),
        target=None,
        cores=2,
    ),
    "half_cheetah": Workload(
        "algo=ppo env=HalfCheetah-v5 num_envs=1 algo.rollout_steps=2048 algo.epochs=10 "
        "algo.batch_size=64 model.hidden=[64,64] model.normalize=true algo.normalize_rewards=true",
        steps=60_000,
        warm_up=4096,
        peers=("sb3",),
        target=None,
        repeats=15,
    ),
    "pong": Workload(
        f"{PPO} env=PongNoFrameskip-v4 model.hidden=[512] model.vf_share_layers=true "
        "eval.greedy=false",
        steps=5000,
        warm_up=2048,
        peers=("sb3",),
        target=None,
        repeats=7,
    ),
}
WORKLOADS["pong_bf16"] = replace(  # the target is for a CPU with AMX
    WORKLOADS["pong"],
    overrides=f"{WORKLOADS['pong'].overrides} precision=bf16",
    target=1.5,
    float32_twin="pong",
)
