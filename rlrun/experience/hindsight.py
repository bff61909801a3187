"""Hindsight experience replay with the `future` strategy (Andrychowicz et al. 2017).

Departures: for each copy, an episode is cut at random into stretches, and each takes the goal
achieved at its end. A step's goal is still uniform over its future, and n-step returns and memory
have unbroken rows. A stretch starts from the memory that the real goal left. An episode is
relabelled after every 1,000 steps, if it lasts so long.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
from gymnasium.spaces import Dict

from rlrun.core.batch import Batch, Obs
from rlrun.core.errors import Refusal, RunError
from rlrun.core.interfaces import Workers
from rlrun.core.keys import Whole, at_most
from rlrun.core.records import Rollout, State, Step
from rlrun.envs.state import joined_state
from rlrun.experience.setup import ReplaySetup
from rlrun.experience.strategies import Replay

log = logging.getLogger("rlrun")
_LONGEST = 1000
Pending = tuple[Batch, Any, Any, Any]  # a row, and the env's own obs, next_obs and info


class Hindsight(Replay):
    reads_steps = True

    def __init__(
        self, setup: ReplaySetup, *, goals: Annotated[Whole, at_most(1000)], **buffer: Any
    ) -> None:
        super().__init__(setup, **buffer)
        self.goals = goals
        self.compute_reward = setup.env_attribute("compute_reward")
        self.compute_terminated = setup.env_attribute("compute_terminated")
        space = setup.codec.observation_layouts[0].space
        keys = space.spaces if isinstance(space, Dict) else {}
        lacking = [key for key in ("achieved_goal", "desired_goal") if key not in keys]
        lacking += ["compute_reward"] * (self.compute_reward is None)
        if lacking or setup.codec.multi_agent:
            raise Refusal(
                "replay=hindsight needs a Gymnasium goal env: a Dict observation with "
                "achieved_goal and desired_goal, and a method compute_reward. "
                f"This one {'has no ' + ', '.join(lacking) if lacking else 'is of PettingZoo'}."
            )
        self._episodes: list[list[Pending]] = [[] for _ in range(setup.num_envs)]
        self._happened: list[tuple[Step, int, int]] = []  # with its time and column
        self._has_warned = False

    def gather(self, workers: Workers, steps: int) -> Rollout:
        rollout = super().gather(workers, steps)
        self._happened = []
        for column, env in enumerate(rollout.envs):
            own = [x for x in rollout.events if isinstance(x, Step) and x.env == env]
            times = np.flatnonzero(rollout.batch.valid[:, column]).tolist()
            self._happened += [(x, time, column) for x, time in zip(own, times, strict=True)]
        return rollout

    def store(self, batch: Batch) -> None:
        super().store(batch)
        for step, time, column in self._happened:
            row, episode = batch[time : time + 1, column : column + 1], self._episodes[step.env]
            if row.first.item():  # after a lost worker, the last episode never ended
                self._relabel(episode)
            episode.append((row, step.obs, step.next_obs, step.info))
            if step.ended or len(episode) == _LONGEST:
                self._check_reward(row, step)
                self._relabel(episode)

    def state_dict(self) -> State:
        episodes = [
            [[row.columns(), *map(_storable, rest)] for row, *rest in episode]
            for episode in self._episodes
        ]
        return {**super().state_dict(), "episodes": episodes}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self._episodes = [
            [(Batch.from_columns(row), obs, after, info) for row, obs, after, info in episode]
            for episode in state["episodes"]
        ]

    def _relabel(self, episode: list[Pending]) -> None:
        """Stores its copies, and empties it."""
        if not episode:
            return
        rows = Batch.concatenate([row for row, *_ in episode], 0)
        for _ in range(self.goals):
            start = 0
            while start < len(episode):
                stop = start + 1 + int(self.rng.integers(len(episode) - start))
                self.write(self._with_last_goal(rows[start:stop], episode[start:stop]), None)
                start = stop
        episode.clear()

    def _with_last_goal(self, rows: Batch, stretch: list[Pending]) -> Batch:
        goal, shape = stretch[-1][2]["achieved_goal"], rows.reward.shape
        seen = [stretch[0][1], *(after for _, _, after, _ in stretch)]
        layout = self.setup.codec.observation_layouts[0]
        local, vector = layout.encode_many([{**obs, "desired_goal": goal} for obs in seen])
        obs = Obs(local, vector=vector)
        if (state := self.setup.codec.state) and state.source == "joined":
            obs.state = joined_state(self.setup.spec.obs, local, vector)
        arguments = [(after["achieved_goal"], goal, info) for _, _, after, info in stretch]
        reward = np.array([self.compute_reward(*each) for each in arguments], np.float32)
        if reward.size != len(stretch) or not np.isfinite(reward).all():
            raise RunError(f"compute_reward must give one finite number for a goal, not {reward}.")
        rows = rows.replace(
            obs=_showing(rows.obs, obs[:-1, None]),
            next_obs=_showing(rows.next_obs, obs[1:, None]),
            reward=self.setup.clipped(reward.reshape(shape)),
        )
        if self.compute_terminated is not None:
            ends = np.array([self.compute_terminated(*each) for each in arguments], bool)
            over, rows.terminated = rows.terminated | rows.truncated, ends.reshape(shape)
            rows.truncated = over & ~rows.terminated
        return rows

    def _check_reward(self, row: Batch, step: Step) -> None:
        own = self.compute_reward(
            step.next_obs["achieved_goal"], step.obs["desired_goal"], step.info
        )
        if not (self._has_warned or np.allclose(self.setup.clipped(own), row.reward, atol=1e-4)):
            self._has_warned = True
            log.warning(
                f"A step is stored with reward {row.reward.item():g}, where compute_reward gives "
                f"{own}. Relabelled steps get compute_reward's, without what a wrapper or a "
                "callback changes."
            )


def _showing(real: Obs, relabelled: Obs) -> Obs:
    state = real.state if relabelled.state is None else relabelled.state
    return replace(real, local=relabelled.local, vector=relabelled.vector, state=state)


def _storable(value: Any) -> Any:
    """Without the objects that an info may hold and a checkpoint cannot."""
    if isinstance(value, Mapping):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_storable, value))
    return value if isinstance(value, str) or np.asarray(value).dtype.kind in "biuf" else None
