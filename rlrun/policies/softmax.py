"""A softmax over features, in NumPy, that follows its closed-form gradient."""

from collections.abc import Mapping

import numpy as np

from rlrun.core.batch import Array, Batch
from rlrun.policies import sampling
from rlrun.policies.features import Features


class SoftmaxPolicy:
    """`now` holds the current `policy_lr` and `entropy_coef`. Steps are scaled as in Adam."""

    def __init__(self, features: Features, actions: int, now: Mapping[str, float]) -> None:
        self.features, self.now = features, now
        self.theta = np.zeros((len(features.names), actions))
        self._moments = np.zeros((2, *self.theta.shape))
        self._updates = 0

    def act(self, obs: Array, mask: Array, rng: sampling.Rng) -> Array:
        logits = self.features(obs) @ self.theta
        noise = 0 if rng is None else rng.gumbel(size=logits.shape)
        return sampling.mask_illegal(logits + noise, mask).argmax(-1)

    def log_prob(self, obs: Array, mask: Array, action: Array) -> Array:
        return sampling.pick(sampling.log_softmax(self.features(obs) @ self.theta, mask), action)

    def gradient(self, rows: Batch, advantage: Array) -> Array:
        """Of the mean of `advantage * log_prob + entropy_coef * entropy`."""
        features = self.features(rows.obs.local)
        log_probs = sampling.log_softmax(features @ self.theta, rows.obs.mask)
        probs = np.exp(log_probs)
        entropy = -(probs * log_probs).sum(-1, keepdims=True)
        taken = rows.action[:, None] == np.arange(probs.shape[1])
        by_logit = advantage[:, None] * (taken - probs)
        by_logit -= self.now["entropy_coef"] * probs * (log_probs + entropy)
        return features.T @ by_logit / len(features)

    def update(self, rows: Batch, advantage: Array) -> None:
        gradient = self.gradient(rows, advantage)
        mean, square = self._moments
        mean += 0.1 * (gradient - mean)
        square += 0.001 * (gradient**2 - square)
        self._updates += 1
        spread = np.sqrt(square / (1 - 0.999**self._updates)) + 1e-8
        self.theta += self.now["policy_lr"] * mean / (1 - 0.9**self._updates) / spread

    def weights(self) -> dict[str, Array]:
        return {"theta": self.theta, "moments": self._moments, "updates": np.array(self._updates)}

    def load_weights(self, weights: Mapping[str, Array]) -> None:
        self.theta, self._moments = weights["theta"], weights["moments"]
        self._updates = int(weights["updates"])
