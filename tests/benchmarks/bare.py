"""The PPO, A2C, DQN and SAC workloads with no framework: the limit that rlrun's speed can approach.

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
    """An MLP with two hidden layers, and Adam's moments."""

    def __init__(self, outputs, activation, inputs=4, width=64):
        layers = [torch.nn.Linear(*sizes) for sizes in pairwise([inputs, width, width, outputs])]
        parts = [part.detach() for layer in layers for part in layer.parameters()]
        self.shapes, self.sizes = [x.shape for x in parts], [x.numel() for x in parts]
        self.weights = torch.cat([part.flatten() for part in parts]).requires_grad_()
        self.mean, self.square = torch.zeros_like(self.weights), torch.zeros_like(self.weights)
        self.activation = getattr(torch, activation)
        self.in_numpy = np.tanh if activation == "tanh" else lambda x: np.maximum(x, 0)
        self.views = [(w.detach().numpy().T, b.detach().numpy()) for w, b in self.layers()]

    def layers(self, *, frozen=False):
        weights = self.weights.detach() if frozen else self.weights
        parts = list(map(torch.reshape, weights.split(self.sizes), self.shapes))
        return list(zip(parts[::2], parts[1::2], strict=True))

    def __call__(self, x, *, frozen=False):
        *hidden, last = self.layers(frozen=frozen)
        for layer in hidden:
            x = self.activation(F.linear(x, *layer))
        return F.linear(x, *last)

    def act(self, x):
        (w1, b1), (w2, b2), (w3, b3) = self.views
        return self.in_numpy(self.in_numpy(x.dot(w1) + b1).dot(w2) + b2).dot(w3) + b3

    @torch.no_grad()
    def descend(self, gradient, size, max_norm=None):
        if max_norm is not None:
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


def squashed(outputs, noise):
    mean, log_std = outputs[:, :1], outputs[:, 1:].clamp(-20, 2)
    action = (mean + log_std.exp() * noise).tanh()
    return action, -0.5 * noise * noise - log_std - 0.919 - (1 + 1e-6 - action * action).log()


def sac_step(networks, size, batch):
    (actor, critics, lagging, log_alpha), (obs, action, reward, after, noise) = networks, batch
    with torch.no_grad():
        alpha, (then, log_prob) = log_alpha.exp(), squashed(actor(after), noise[0])
        q = torch.minimum(*[one(torch.cat([after, then], 1)) for one in lagging])
        target = reward + GAMMA * (q - alpha * log_prob)
    loss = sum(F.mse_loss(one(torch.cat([obs, action], 1)), target) for one in critics) / 2
    own, log_prob = squashed(actor(obs), noise[1])
    q = torch.minimum(*[one(torch.cat([obs, own], 1), frozen=True) for one in critics])
    trained = actor, *critics
    gradients = torch.autograd.grad(
        loss + (alpha * log_prob - q).mean(), [x.weights for x in trained]
    )
    for network, gradient in zip(trained, gradients, strict=True):
        network.descend(gradient, size)
    with torch.no_grad():
        log_alpha.add_(size * (log_prob.mean() - 1).sign())  # as large as Adam's step
        for one, source in zip(lagging, critics, strict=True):
            one.weights.lerp_(source.weights, 0.005)


def sac(rng, *, compiled, capacity=100_000):
    env, actor = gymnasium.make("Pendulum-v1"), Network(2, "relu", 3, 256)
    critics, lagging = ([Network(1, "relu", 4, 256) for _ in range(2)] for _ in range(2))
    descend = Descent(sac_step, (actor, critics, lagging, torch.zeros(())), 3e-4, compiled=compiled)
    obs, after = np.zeros((2, capacity, 3), np.float32)
    (action, reward), now = np.zeros((2, capacity, 1), np.float32), env.reset(seed=0)[0]
    for steps in count():
        row, (mean, log_std) = steps % capacity, actor.act(now)
        obs[row], action[row] = now, np.tanh(mean + np.exp(log_std) * rng.standard_normal())
        now, reward[row], _, truncated, _ = env.step(2 * action[row])
        after[row] = now
        if truncated:
            now = env.reset()[0]
        if steps >= 100:
            rows = (rng.random(256) * min(steps + 1, capacity)).astype(np.int64)
            noise = rng.standard_normal((2, 256, 1), np.float32)
            descend(*[x.take(rows, 0) for x in (obs, action, reward, after)], noise)
            yield steps + 1, descend.count


LOOPS = {"ppo": ppo, "a2c": a2c, "dqn": dqn, "sac": sac}


if __name__ == "__main__":
    name, choice, warm_up = sys.argv[1:]
    turns = Turns(int(warm_up))
    torch.manual_seed(0)
    with torch_settings():
        rounds = LOOPS[name](np.random.default_rng(0), compiled=choice == "True")
        while turns.go_on(*next(rounds)):
            pass
