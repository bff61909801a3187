"""A pool of PettingZoo parallel envs, whose agents may join late and end early."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from rlrun.core.batch import Array, Obs
from rlrun.core.errors import Refusal
from rlrun.core.interfaces import Outcome
from rlrun.core.records import Step
from rlrun.envs.codec import find_mask
from rlrun.envs.looped_pool import STEP_RESULT, LoopedPool
from rlrun.envs.spaces import Mismatch


@dataclass(slots=True)
class Table:
    """Where one env's episode stands. Agents are places on the agent axis."""

    observations: Any  # as the env gave them
    obs: Obs  # of those who act next; zeros for the others
    alive: set[int]
    joined: set[int]  # whose first row comes next
    took_part: set[int]


class PettingZooPool(LoopedPool):
    def _describe_from(self, starts: list[tuple[Any, Any]]) -> None:
        env = self._envs[0]
        agents = [int(a) if isinstance(a, np.integer) else a for a in env.possible_agents]
        if not agents or not all(isinstance(agent, str | int) for agent in agents):
            raise Refusal("The env's possible_agents must name each agent by a string or integer.")
        masked = any(
            find_mask(observations.get(agent), infos.get(agent) or {}) is not None
            for observations, infos in starts
            if isinstance(observations, Mapping)
            for agent in agents
        )
        infos = starts[0][1]
        self._describe(
            [env.observation_space(agent) for agent in agents],
            [env.action_space(agent) for agent in agents],
            agents,
            [*map(infos.get, agents), infos],
            masked,
        )

    def _begin(self, starts: list[tuple[Any, Any]]) -> None:
        self._tables = [self._new_table(index, *start) for index, start in enumerate(starts)]
        self._publish()

    def _new_table(self, index: int, observations: Any, infos: Any) -> Table:
        alive = set(self._by_position(index, dict.fromkeys(self._envs[index].agents)))
        if not alive:
            raise self._fault(index, Mismatch("env.agents is empty after reset()."))
        obs = self._observe(index, self._seen(index, observations, alive, alive), infos, alive)
        return Table(observations, obs, alive, alive, set(alive))

    def _publish(self, obs: Obs | None = None) -> None:
        if obs is None:
            obs = self._check_obs(Obs.stack([table.obs for table in self._tables]), self._indices)
        self.obs = obs
        positions = range(len(self.spec.agents))
        self.alive = np.array([[p in table.alive for p in positions] for table in self._tables])
        self.first = np.array([[p in table.joined for p in positions] for table in self._tables])

    def step(self, action: Array) -> Outcome:
        action = self._log_action(action)
        reward = np.zeros(self._returns.shape, np.float32)
        outcome = Outcome(self.obs, reward, self._nobody.copy(), self._nobody.copy(), {}, [], [])
        acted = [table.alive for table in self._tables]
        stepped = [self._step_env(index, action[index], outcome) for index in self._indices]
        rows, infos = zip(*stepped, strict=True)
        outcome.next_obs = self._check_obs(Obs.stack(rows), self._indices)
        if self._options.info_keys:
            outcome.extras = self._extras(
                {
                    (index, position): {
                        **infos[index],
                        **self.codec.agent_info(infos[index], position),
                    }
                    for index in self._indices
                    for position in sorted(acted[index])
                }
            )
        for index, table in enumerate(self._tables):
            if not table.alive:
                final = [self.codec.agent_info(infos[index], p) for p in sorted(acted[index])]
                agents = sorted(table.took_part)
                outcome.episodes.append(self._end_episode(index, agents, [*final, infos[index]]))
                start = self._reset_env(index, self._draw_seed(index))
                self._tables[index] = self._new_table(index, *start)
        unchanged = all(table.obs is row for table, row in zip(self._tables, rows, strict=True))
        self._publish(outcome.next_obs if unchanged else None)
        return outcome

    def _step_env(self, index: int, action: Array, outcome: Outcome) -> tuple[Obs, Any]:
        """Fills in this env's part of the outcome; returns its true successor and its infos."""
        env, table, agents = self._envs[index], self._tables[index], self.codec.agents
        acted = table.alive
        actions = self.codec.decode_action(action, [p in acted for p in range(len(agents))])
        before = deepcopy((table.observations, actions)) if self.record_steps else None
        result = env.step(actions)
        if not isinstance(result, tuple) or len(result) != 5:
            raise self._fault(index, Mismatch(STEP_RESULT))
        observations, rewards, terminations, truncations, infos = result
        terminated = {p for p, flag in self._by_position(index, terminations).items() if flag}
        truncated = {p for p, flag in self._by_position(index, truncations).items() if flag}
        alive = set(self._by_position(index, dict.fromkeys(env.agents))) - terminated - truncated
        truncated = (truncated - terminated) & acted
        for position in acted - alive:  # one that leaves with no flag has no future either
            (outcome.truncated if position in truncated else outcome.terminated)[
                index, position
            ] = 1

        table.took_part |= alive
        scores = np.zeros(len(agents))
        for position, reward in self._by_position(index, rewards).items():
            if position in acted or position in alive:
                scores[position] = self._reward(index, reward)
        self._check_finite(scores.astype(np.float32)[None], "reward", [index])
        self._returns[index] += scores
        outcome.reward[index, list(acted)] = scores[list(acted)]

        seen = self._seen(index, observations, acted | alive, alive | truncated)
        table.obs = next_obs = self._observe(index, seen, infos, alive)
        if alive and acted - alive:
            table.obs = self._without(next_obs, seen, infos, alive)
        table.observations, table.alive, table.joined = observations, alive, alive - acted
        if before:
            after, reward, *rest = deepcopy(result)
            step = Step(
                self.ids[index], *before, reward, after, rest[0], rest[1], rest[2], not alive
            )
            outcome.steps.append(step)
        return next_obs, infos

    def _without(self, obs: Obs, seen: Mapping[int, Any], infos: Any, alive: set[int]) -> Obs:
        """The observation with zeros for those who have just ended."""
        state = self.codec.state
        living = self.codec.pack({p: seen[p] for p in alive}, infos, None, alive)[0]
        if state and state.source != "joined":
            living.state = obs.state
        return living

    def _by_position(self, index: int, values: Any) -> dict[int, Any]:
        try:
            return self.codec.by_position(values)
        except Mismatch as error:
            raise self._fault(index, error) from None

    def _seen(
        self, index: int, observations: Any, wanted: set[int], needed: set[int]
    ) -> dict[int, Any]:
        seen = self._by_position(index, observations)
        for position in needed - seen.keys():
            message = f"{self.codec.who(position)}The env gave it no observation."
            raise self._fault(index, Mismatch(message))
        return {position: seen[position] for position in sorted(wanted) if position in seen}

    def _replay(self, actions: list[Array]) -> bool:
        self._begin(self._rewind(actions))
        flags = self._nobody.copy()
        unused = Outcome(self.obs, np.zeros(flags.shape), flags, flags, {}, [], [])
        for index, rows in enumerate(actions):
            for action in rows:
                self._step_env(index, action, unused)
                if not self._tables[index].alive:
                    return False
        self._publish()
        return True
