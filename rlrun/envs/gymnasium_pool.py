"""A pool of Gymnasium envs. Its `step` is the hot path of most runs."""

from collections.abc import Sequence
from copy import deepcopy
from math import hypot
from operator import call
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Step
from rlrun.envs.codec import NO_ACTION, find_mask
from rlrun.envs.looped_pool import STEP_RESULT, LoopedPool, with_rows
from rlrun.envs.spaces import Mismatch, all_finite, numbers
from rlrun.envs.state import MASK_KEY

LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class GymnasiumPool(LoopedPool):
    def _describe_from(self, starts: list[tuple[Any, Any]]) -> None:
        env = self._envs[0]
        masked = any(find_mask(obs, info) is not None for obs, info in starts)
        self._describe([env.observation_space], [env.action_space], None, [starts[0][1]], masked)
        self._gives_mask = {0} if self.spec.masked else set()
        self._step_methods = [env.step for env in self._envs]
        self._encode_many = self.codec.observation_layouts[0].encode_many
        self._decode_many = self.codec.action_layouts[0].decode_many
        self._return_cells: Any = self._returns[:, 0].data  # indexed faster than the array
        self.alive = self._everyone

    def _begin(self, starts: list[tuple[Any, Any]]) -> None:
        observations, infos = zip(*starts, strict=True)
        self.obs = self._observe_many(self._indices, observations, infos, ())
        self.first = self._everyone
        self._observations: Sequence[Any] = observations  # as the envs gave them

    def step(self, action: Array) -> Outcome:
        actions = self._decode_many(self._log_action(action))
        before = deepcopy((self._observations, actions)) if self.record_steps else None
        results = list(map(call, self._step_methods, actions))
        try:
            observations, rewards, terminations, truncations, infos = zip(*results)  # noqa: B905
        except (TypeError, ValueError):
            raise self._fault(0, Mismatch(STEP_RESULT)) from None
        ended: Sequence[int] = ()
        if any(terminations) or any(truncations):
            ended = [index for index in self._indices if terminations[index] or truncations[index]]

        next_obs = self._observe_many(self._indices, observations, infos, ended)
        outcome = Outcome(next_obs, self._score(rewards), self._nobody, self._nobody, {}, [], [])
        if self._options.info_keys:
            outcome.extras = self._extras({(index, 0): info for index, info in enumerate(infos)})
        if before:
            for index, (after, *rest) in enumerate(map(deepcopy, results)):
                reward, terminated, truncated, info = rest
                asked = self.ids[index], before[0][index], before[1][index]
                step = Step(*asked, reward, after, terminated, truncated, info, index in ended)
                outcome.steps.append(step)

        self.obs, self.first, self._observations = next_obs, self._nobody, observations
        if ended:
            outcome.terminated, outcome.truncated = self._nobody.copy(), self._nobody.copy()
            for index in ended:
                (outcome.terminated if terminations[index] else outcome.truncated)[index] = True
                outcome.episodes.append(self._end_episode(index, (0,), (infos[index],)))
            self._reset_ended(ended)
            self.first = outcome.terminated | outcome.truncated
        return outcome

    def _reset_ended(self, ended: Sequence[int]) -> None:
        starts = [self._reset_env(index, self._draw_seed(index)) for index in ended]
        observations, infos = zip(*starts, strict=True)
        self.obs = with_rows(self.obs, ended, self._observe_many(ended, observations, infos, ()))
        self._observations = list(self._observations)
        for index, observation in zip(ended, observations, strict=True):
            self._observations[index] = observation

    def _observe_many(
        self,
        indices: Sequence[int],
        observations: Sequence[Any],
        infos: Sequence[Any],
        ended: Sequence[int],
    ) -> Obs:
        """All envs at once where that is possible and nothing is wrong; else env by env."""
        masked = self.spec.masked
        if self.codec.state is None and (masked or not (any(infos) and _has_mask(infos))):
            try:
                local, vector = self._encode_many(observations)
                mask = self._flat_masks(observations, infos) if masked else None
            except Mismatch:
                pass
            else:
                floats = local if vector is None else vector
                if floats.itemsize == 1 or all_finite(floats):
                    return Obs(local, None, mask, vector)
        rows = [
            self._observe(index, {0: observation}, info, () if index in ended else (0,))
            for index, observation, info in zip(indices, observations, infos, strict=True)
        ]
        return self._check_obs(Obs.stack(rows), indices)

    def _flat_masks(self, observations: Sequence[Any], infos: Sequence[Any]) -> Array:
        masks = [find_mask(obs, info or {}) for obs, info in zip(observations, infos, strict=True)]
        if not all(isinstance(mask, np.ndarray) and mask.ndim == 1 for mask in masks):
            raise Mismatch("A nested or missing mask is read env by env.")
        layout = self.codec.action_layouts[0]
        legal = layout.encode_masks(numbers(masks, "action mask"), len(masks))
        if not layout.can_act(legal).all():
            raise Mismatch(NO_ACTION)
        return legal[:, None]

    def _score(self, rewards: Sequence[Any]) -> Array:
        """Adds the rewards to the returns, and gives them as [B, 1] float32."""
        try:
            exact = list(map(float, rewards))
        except (TypeError, ValueError):
            exact = [self._reward(index, reward) for index, reward in enumerate(rewards)]
        reward = np.array(exact, np.float32)[:, None]
        if not hypot(*exact) < LARGEST_FLOAT32:  # so written that NaN takes the branch
            self._check_finite(reward, "reward", self._indices)
        returns = self._return_cells
        for index, gain in enumerate(exact):
            returns[index] += gain
        return reward

    def _replay(self, actions: list[Array]) -> bool:
        latest = self._rewind(actions)
        for index, rows in enumerate(actions):
            for action in self._decode_many(rows):
                observation, reward, terminated, truncated, info = self._envs[index].step(action)
                if terminated or truncated:
                    return False
                self._returns[index] += self._reward(index, reward)
                latest[index] = observation, info
        self._begin(latest)
        self.first = np.array([[len(rows) == 0] for rows in actions])
        return True


def _has_mask(infos: Sequence[Any]) -> bool:
    return any(info and MASK_KEY in info for info in infos)
