"""The softmax policy's built-in features.

They use only what NumPy and torch both have, so that they can be exported.
"""

from itertools import chain, combinations, combinations_with_replacement, islice, product
from types import ModuleType
from typing import Any, Protocol

import numpy as np

from rlrun.core.batch import Array
from rlrun.core.errors import Refusal

BUILT_IN = ("linear", "polynomial", "fourier")  # these take standardised observations
MAX_FEATURES = 10_000


class Features(Protocol):
    names: list[str]

    def __call__(self, obs: Array, xp: ModuleType = np) -> Array:
        """`[rows, size]` to `[rows, features]`, with the array library `xp`."""


class Linear:
    def __init__(self, size: int) -> None:
        self.names = ["bias", *(f"z{index}" for index in range(size))]

    def __call__(self, obs: Array, xp: ModuleType = np) -> Array:
        return _with_bias(obs, xp)


class Polynomial:
    """Every product of up to `degree` inputs, each squashed so that powers stay bounded."""

    def __init__(self, size: int, degree: int) -> None:
        # Factor 0 is the constant 1, which makes room for the lower degrees.
        terms = _limited(combinations_with_replacement(range(size + 1), degree))
        self.names = ["*".join(f"u{i - 1}" for i in term if i) or "bias" for term in terms]
        self._factors = np.array(terms).T

    def __call__(self, obs: Array, xp: ModuleType = np) -> Array:
        inputs = _with_bias(xp.tanh(obs / 2), xp)
        features = inputs[:, xp.asarray(self._factors[0])]
        for factor in self._factors[1:]:
            features = features * inputs[:, xp.asarray(factor)]
        return features


class Fourier:
    """The Fourier basis (Konidaris et al. 2011), coupling at most two inputs in a feature."""

    def __init__(self, size: int, degree: int) -> None:
        groups = chain.from_iterable(combinations(range(size), count) for count in (0, 1, 2))
        waves = _limited(
            dict(zip(group, orders, strict=True))
            for group in groups
            for orders in product(range(1, degree + 1), repeat=len(group))
        )
        sums = ["+".join(f"{order}v{index}" for index, order in wave.items()) for wave in waves]
        self.names = [f"cos(pi({text}))" if text else "bias" for text in sums]
        self._frequencies = np.zeros((size, len(waves)), np.float32)
        for column, wave in enumerate(waves):
            self._frequencies[list(wave), column] = np.pi * np.array(list(wave.values()))

    def __call__(self, obs: Array, xp: ModuleType = np) -> Array:
        return xp.cos((xp.tanh(obs / 2) + 1) / 2 @ xp.asarray(self._frequencies))


def cartpole(obs: Array) -> dict[str, Any]:
    """CartPole's four readings, each over a typical size, and where the pole is heading.

    The task is symmetric, so there is no bias: one would only wander, and walk the cart off.
    """
    position, velocity, angle, spin = obs[:, 0], obs[:, 1], obs[:, 2], obs[:, 3]
    return {
        "cart_position": position / 1.2,
        "cart_velocity": velocity / 0.8,
        "pole_angle": angle / 0.1,
        "pole_spin": spin / 0.8,
        "pole_angle_soon": (angle + 0.2 * spin) / 0.2,
    }


def make_features(name: str, size: int, degree: int) -> Features:
    if name == "linear":
        return Linear(size)
    return Polynomial(size, degree) if name == "polynomial" else Fourier(size, degree)


def _with_bias(x: Array, xp: ModuleType) -> Array:
    return xp.concatenate([xp.ones_like(x[:, :1]), x], -1)


def _limited(items: Any) -> list[Any]:
    kept = list(islice(items, MAX_FEATURES + 1))
    if len(kept) > MAX_FEATURES:
        raise Refusal(
            f"This observation would give more than {MAX_FEATURES:,} features. "
            "Lower algo.degree, or use algo.features=linear."
        )
    return kept
