"""The PPO, A2C and DQN workloads with no framework: the limit that rlrun's speed can approach.

python -m tests.benchmarks.bare WORKLOAD COMPILE WARM_UP

The envs, networks, batches and gradient steps are the workload's. There are no checks, metrics,
hooks or checkpoints. Like rlrun, the loops act in NumPy and step one flat vector for each network.
"""

import sys
from itertools import count, pairwise

import gymnasium
import numpy as np
import torch
from torch.nn import functional as F

from rlrun.core.torch_private import WholeGraph
from rlrun.wiring.machine import torch_settings
from tests.benchmarks.turns import Turns

GAMMA, CLIP = 0.99, 0.2


class Network:
    """4 x 64 x 64 x `outputs`, with Adam's moments."""

    def __init__(self, outputs, activation):
        layers = [torch.nn.Linear(*sizes) for sizes in pairwise([4, 64, 64, outputs])]
        parts = [part.detach() for layer in layers for part in layer.parameters()]
        self.shapes, self.sizes = [x.shape for x in parts], [x.numel() for x in parts]
        self.weights = torch.cat([part.flatten() for part in parts]).requires_grad_()
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.activation = getattr(torch, activation)
        self.in_numpy = np.tanh if activation == "tanh" else lambda x: np.maximum(x, 0)
        self.views = [(w.detach().numpy().T, b.detach().numpy()) for w, b in self.layers()]

    def layers(self):
        parts = list(map(torch.reshape, self.weights.split(self.sizes), self.shapes))
        return list(zip(parts[::2], parts[1::2], strict=True))

    def __call__(self, x):
        *hidden, last = self.layers()
        for layer in hidden:
            x = self.activation(F.linear(x, *layer))
        return F.linear(x, *last)

    def act(self, x):
        (w1, b1), (w2, b2), (w3, b3) = self.views
        return self.in_numpy(self.in_numpy(x.dot(w1) + b1).dot(w2) + b2).dot(w3) + b3

    @torch.no_grad()
    def descend(self, gradient, size, max_norm):
        gradient = gradient / (gradient.norm() / max_norm).clamp(min=1)
        spread = self.square.lerp_(gradient * gradient, 0.001).sqrt() + 1e-6
        self.weights.sub_(size * self.mean.lerp_(gradient, 0.1) / spread)

    @torch.no_grad()
    def descend_by_rmsprop(self, gradient, lr, max_norm):
        gradient = gradient / (gradient.norm() / max_norm).clamp(min=1)
        spread = self.square.lerp_(gradient * gradient, 0.01).sqrt() + 1e-6
        self.weights.sub_(lr * gradient / spread)


class Descent:
    """Calls `step(networks, size, batch)`. Compiled, it goes into the graph without a check."""

    def __init__(self, step, networks, lr, *, compiled):
        self.step, self.networks, self.lr, self.count = step, networks, lr, 0
        self.size = torch.zeros(())
        self.must_compile = compiled

    def __call__(self, *arrays):
        self.count += 1
        self.size.fill_(self.lr * (1 - 0.999**self.count) ** 0.5 / (1 - 0.9**self.count))
        batch = list(map(torch.from_numpy, arrays))
        given = {"networks": self.networks, "size": self.size, "batch": batch}
        if not self.must_compile:
            self.step(**given)
            return
        options = {"cpp_wrapper": True, "cpp.use_decompose_tanh": True, "size_asserts": False}
        whole = WholeGraph(self.step, lambda checks: [False] * len(checks), options)
        whole.trace(**given)
        self.step, self.must_compile = whole.fitting(given), False


def ppo_step(networks, size, batch):
    (actor, critic), (obs, action, old_log_prob, advantage, target) = networks, batch
    advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-8)
    ratio = (actor(obs).log_softmax(1).gather(1, action[:, None])[:, 0] - old_log_prob).exp()
    gain = torch.minimum(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage)
    loss = 0.5 * F.mse_loss(critic(obs)[:, 0], target) - gain.mean()
    for_actor, for_critic = torch.autograd.grad(loss, [actor.weights, critic.weights])
    actor.descend(for_actor, size, 0.5)
    critic.descend(for_critic, size, 0.5)


def rollouts(rng, actor, critic, length, decay):
    """Of 8 envs, each as flat observations, actions, log-probabilities, advantages and targets."""
    envs = [gymnasium.make("CartPole-v1") for _ in range(8)]
    now = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    obs, after = np.zeros((2, length, 8, 4), np.float32)
    reward, alive, goes_on, advantage = np.zeros((4, length, 8), np.float32)
    action, logits = np.zeros((length, 8), np.int64), np.zeros((length, 8, 2), np.float32)
    while True:
        for time, noise in enumerate(rng.gumbel(size=logits.shape)):
            obs[time], logits[time] = now, actor.act(now)
            action[time] = (logits[time] + noise).argmax(1)
            results = [env.step(x) for env, x in zip(envs, action[time].tolist(), strict=True)]
            now[:], reward[time], terminated, truncated, _ = zip(*results, strict=True)
            after[time], alive[time], goes_on[time] = now, 1, 1
            for index, env in enumerate(envs):
                if terminated[index] or truncated[index]:
                    alive[time, index], goes_on[time, index] = not terminated[index], 0
                    now[index] = env.reset()[0]
        value, next_value = (critic.act(x.reshape(-1, 4)).reshape(-1, 8) for x in (obs, after))
        errors, running = reward + GAMMA * alive * next_value - value, 0
        for time in reversed(range(length)):
            running = advantage[time] = errors[time] + GAMMA * decay * goes_on[time] * running
        chosen = np.take_along_axis(logits, action[..., None], 2)[..., 0]
        columns = obs, action, chosen - np.logaddexp.reduce(logits, 2), advantage, advantage + value
        yield [x.reshape(-1, *x.shape[2:]) for x in columns]


def ppo(rng, *, compiled):
    """Yields the env steps and the gradient steps so far, after each round."""
    networks = Network(2, "tanh"), Network(1, "tanh")
    descend = Descent(ppo_step, networks, 3e-4, compiled=compiled)
    for rounds, columns in enumerate(rollouts(rng, *networks, 128, 0.95), 1):
        for _ in range(4):
            for rows in rng.permutation(1024).reshape(4, 256):
                descend(*[x.take(rows, 0) for x in columns])
        yield 1024 * rounds, descend.count


def a2c_step(networks, size, batch):
    (actor, critic), (obs, action, _, advantage, target) = networks, batch
    log_prob = actor(obs).log_softmax(1).gather(1, action[:, None])[:, 0]
    loss = 0.5 * F.mse_loss(critic(obs)[:, 0], target) - (log_prob * advantage).mean()
    for_actor, for_critic = torch.autograd.grad(loss, [actor.weights, critic.weights])
    actor.descend_by_rmsprop(for_actor, 7e-4, 0.5)
    critic.descend_by_rmsprop(for_critic, 7e-4, 0.5)


def a2c(rng, *, compiled):
    networks = Network(2, "tanh"), Network(1, "tanh")
    descend = Descent(a2c_step, networks, 7e-4, compiled=compiled)
    for columns in rollouts(rng, *networks, 5, 1.0):
        descend(*columns)
        yield 40 * descend.count, descend.count


def dqn_step(networks, size, batch):
    (online, lagging), (obs, action, reward, discount, after) = networks, batch
    with torch.no_grad():
        target = reward + discount * lagging(after).amax(1)
    loss = F.huber_loss(online(obs).gather(1, action[:, None])[:, 0], target)
    online.descend(torch.autograd.grad(loss, [online.weights])[0], size, 10.0)


def dqn(rng, *, compiled, capacity=100_000):
    env = gymnasium.make("CartPole-v1")
    online, lagging = networks = Network(2, "relu"), Network(2, "relu")
    descend = Descent(dqn_step, networks, 1e-4, compiled=compiled)
    obs, after = np.zeros((2, capacity, 4), np.float32)
    reward, discount = np.zeros((2, capacity), np.float32)
    action, now = np.zeros(capacity, np.int64), env.reset(seed=0)[0]
    for steps in count():
        if steps % 1000 == 0:
            lagging.weights.detach().copy_(online.weights.detach())
        row, explores = steps % capacity, steps < 100 or rng.random() < 0.05
        chosen = int(rng.integers(2) if explores else online.act(now).argmax())
        obs[row], action[row] = now, chosen
        now, reward[row], terminated, truncated, _ = env.step(chosen)
        after[row], discount[row] = now, 0 if terminated else GAMMA
        if terminated or truncated:
            now = env.reset()[0]
        if steps % 4 == 3 and steps >= 100:
            rows = (rng.random(64) * min(steps + 1, capacity)).astype(np.int64)
            descend(*[x.take(rows, 0) for x in (obs, action, reward, discount, after)])
            yield steps + 1, descend.count


LOOPS = {"ppo": ppo, "a2c": a2c, "dqn": dqn}


if __name__ == "__main__":
    name, choice, warm_up = sys.argv[1:]
    turns = Turns(int(warm_up))
    torch.manual_seed(0)
    with torch_settings():
        rounds = LOOPS[name](np.random.default_rng(0), compiled=choice == "True")
        while turns.go_on(*next(rounds)):
            pass
