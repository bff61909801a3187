"""The one replay buffer: a ring of env steps, each with all its agents.

Rows are numbered from the first ever added; row `n` sits at `n % capacity`. With B envs stepping
together, the same env's next step is row `n + B`.
"""

import numpy as np

from rlrun.core.batch import Array, Batch
from rlrun.core.errors import RunError
from rlrun.core.records import State
from rlrun.experience.frames import NextFrames

_NEXT_LOCAL = "next_obs.local"


class Buffer:
    def __init__(self, capacity: int, *, envs: int, n_step: int, images: bool) -> None:
        self.capacity, self.envs, self.n_step, self.images = capacity, envs, n_step, images
        self.added = 0
        self._columns: dict[str, Array] = {}  # allocated whole at the first add
        self._next_frames: NextFrames | None = None

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, batch: Batch) -> Array:
        """Stores a batch that has discounts, and returns the places that it took."""
        count = batch.valid.shape[0] * batch.valid.shape[1]
        kept = min(count, self.capacity)
        new = {name: x.reshape(count, *x.shape[2:]) for name, x in batch.columns().items()}
        if kept < count:
            new = {name: x[-kept:] for name, x in new.items()}
        next_frames = new.pop(_NEXT_LOCAL) if self.images else None
        if not self._columns:
            self._allocate(new)
        if new.keys() != self._columns.keys():
            odd = ", ".join(sorted(new.keys() ^ self._columns.keys()))
            raise RunError(f"Some batches have {odd} and others do not. Add it to every batch.")
        self.added += count
        places = np.arange(self.added - kept, self.added) % self.capacity
        start = (self.added - kept) % self.capacity
        where = places if start + kept > self.capacity else slice(start, start + kept)
        for name, column in self._columns.items():
            column[where] = new[name]
        if self._next_frames is not None:
            self._next_frames.write(places, next_frames)
        return places

    def transitions(self, places: Array) -> Batch:
        """The rows at these places, `[1, len(places), N]`, each folded over up to `n_step`."""
        if self.n_step == 1:
            return self._read(places[None], places[None])
        rows = self._row_numbers(places)[None]
        last, reward, discount = self._fold(rows, self.added)
        batch = self._read(places[None], last % self.capacity)
        return batch.replace(reward=reward, discount=discount)

    def sequences(self, places: Array, length: int, burn_in: int) -> Batch:
        """`length` steps from each place, led by up to `burn_in` steps that are not valid."""
        anchors = self._row_numbers(places)
        lead = np.minimum(burn_in, (anchors - (self.added - len(self))) // self.envs)
        time = np.arange(burn_in + length)[:, None]
        rows = anchors + (time - lead) * self.envs
        written = rows < self.added
        rows = np.where(written, rows, anchors)
        batch = self._read(rows % self.capacity, rows % self.capacity)
        batch.valid &= (written & (time >= lead) & (time < lead + length))[..., None]
        batch.first |= ~written[..., None]
        if burn_in:
            batch.obs.burn_in = np.repeat((time < lead)[..., None], batch.valid.shape[-1], -1)
        if self.n_step > 1:
            beyond = np.minimum(self.added, rows + (len(time) - time) * self.envs)
            last, batch.reward, batch.discount = self._fold(rows, beyond)
            reach = time + (last - rows) // self.envs
            batch.reach = np.repeat(reach[..., None], batch.valid.shape[-1], -1)
        return batch

    def state_dict(self) -> State:
        frames = self._next_frames
        return {
            "added": self.added,
            "columns": {name: column[: len(self)] for name, column in self._columns.items()},
            "next_frames": None if frames is None else frames.state_dict(len(self)),
        }

    def load_state_dict(self, state: State) -> None:
        self.added = state["added"]
        if state["columns"]:
            self._allocate(state["columns"])
        for name, column in self._columns.items():
            column[: len(self)] = state["columns"][name]
        if self._next_frames is not None:
            self._next_frames.load_state_dict(state["next_frames"])

    def _allocate(self, like: dict[str, Array]) -> None:
        self._columns = {
            name: np.zeros((self.capacity, *x.shape[1:]), x.dtype) for name, x in like.items()
        }
        if self.images:
            self._next_frames = NextFrames(self._columns["obs.local"])

    def _row_numbers(self, places: Array) -> Array:
        newest = self.added - 1
        return newest - (newest - places) % self.capacity

    def _read(self, places: Array, last_places: Array) -> Batch:
        """How a transition ends is read at `last_places`, and the rest at `places`."""
        columns = {
            name: column.take(last_places if name.startswith(_ENDING) else places, 0)
            for name, column in self._columns.items()
        }
        if self._next_frames is not None:
            columns[_NEXT_LOCAL] = self._next_frames.take(last_places, 0)
        return Batch.from_columns(columns)

    def _fold(self, rows: Array, beyond: Array) -> tuple[Array, Array, Array]:
        """Each row's last step, summed reward and discount.

        Folding stops before row `beyond`, and wherever any agent's episode ends or starts.
        """

        def at(name: str, numbers: Array) -> Array:
            return self._columns[name].take(numbers % self.capacity, 0)

        last, going = rows, np.ones(rows.shape, bool)
        reward, discount = at("reward", rows), at("discount", rows)
        for _ in range(self.n_step - 1):
            following = last + self.envs
            boundary = at("terminated", last) | at("truncated", last) | at("first", following)
            going &= (following < beyond) & ~boundary.any(-1)
            reward += going[..., None] * discount * at("reward", following)
            discount *= np.where(going[..., None], at("discount", following), 1)
            last = np.where(going, following, last)
        return last, reward, discount


_ENDING = ("next_obs.", "terminated", "truncated")
