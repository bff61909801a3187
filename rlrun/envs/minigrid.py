"""MiniGrid's standard preprocessing."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from rlrun.core.errors import Refusal


class OneHotView(gymnasium.ObservationWrapper[Any, Any, Any]):
    """The agent's view alone. A tile's object, colour and state are names, so each is one-hot."""

    def __init__(self, env: gymnasium.Env[Any, Any]) -> None:
        from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX, STATE_TO_IDX

        super().__init__(env)
        space = env.observation_space
        if not isinstance(space, Dict) or "image" not in space.spaces:
            raise Refusal(
                f"env=minigrid needs a MiniGrid task, and this env's observation is a {space}. "
                "Check env.id."
            )
        sizes = [len(codes) for codes in (OBJECT_TO_IDX, COLOR_TO_IDX, STATE_TO_IDX)]
        self._fields = np.repeat(range(len(sizes)), sizes)
        self._codes = np.concatenate([np.arange(size, dtype=np.uint8) for size in sizes])
        view: Any = space["image"].shape
        self.observation_space = Box(0, 1, (*view[:2], sum(sizes)), np.uint8)

    def observation(self, observation: Any) -> Any:
        return (observation["image"][..., self._fields] == self._codes).view(np.uint8)
