"""Runs of linked rows, for a model with memory to learn from.

A writer that learns from only some steps still stores them all, so that the memory is unrolled over
what the agent really saw. The other rows are not valid, and each chosen row has two extras.
"""

import numpy as np

from rlrun.core.batch import Array, Batch
from rlrun.experience.buffer import Buffer

SPAN = "replay/span"  # steps from a row to the one whose next observation it ends on
ONWARD = "replay/onward"  # steps from a row to the chosen one that follows it; 0 for none


def read_sequences(buffer: Buffer, places: Array, length: int, burn_in: int) -> Batch:
    """`length` steps from each place, led by up to `burn_in` steps that are not valid.

    It has more rows than both together only where a valid row's span needs them.
    """
    starts, lead = walk_back(buffer, places, np.full(len(places), burn_in))
    steps = burn_in + length
    while True:
        batch, written = _window(buffer, starts, steps)
        time = np.arange(steps)[:, None]
        learned = written & (time >= lead) & (time < lead + length)
        span, onward = batch.extras.pop(SPAN, None), batch.extras.pop(ONWARD, None)
        ends = np.broadcast_to(time, learned.shape) if span is None else time + span
        if ends[learned].max() < steps:
            break
        steps *= 2  # few different lengths, for a compiled step
    batch.valid &= learned[..., None]
    batch.first |= ~written[..., None]
    agents = batch.valid.shape[-1]
    if burn_in:
        batch.obs.burn_in = np.repeat((time < lead)[..., None], agents, -1)
    if buffer.n_step > 1 or span is not None:
        follower = time + (np.ones(learned.shape, np.int64) if onward is None else onward)
        reach = _fold(batch, buffer.n_step, np.minimum(ends, steps), follower)
        batch.reach = np.repeat(reach[..., None], agents, -1)
    return batch


def walk_back(buffer: Buffer, places: Array, most: Array) -> tuple[Array, Array]:
    """Where up to `most` predecessors lead from each place, and how many there were."""
    walked = np.zeros(len(places), np.int64)
    for _ in range(most.max()):
        earlier = np.where(walked < most, buffer.predecessors(places), places)
        walked += earlier != places
        places = earlier
    return places, walked


def _window(buffer: Buffer, starts: Array, steps: int) -> tuple[Batch, Array]:
    """The rows, and which of them are no mere repeat of the newest."""
    rows = [starts]
    for _ in range(steps - 1):
        rows.append(buffer.successors(rows[-1]))
    places = np.array(rows)
    written = np.ones(places.shape, bool)
    written[1:] = places[1:] != places[:-1]
    return buffer.read(places), written


def _fold(batch: Batch, n_step: int, ends: Array, follower: Array) -> Array:
    """Sums each row's reward over its followers in the batch; returns the rows they end on.

    `ends` and `follower` are `[T, B]` times. A row with no follower gives its own.
    """
    steps, columns = len(ends), np.arange(ends.shape[1])
    last = np.broadcast_to(np.arange(steps)[:, None], ends.shape)
    fits, ends = ends < steps, np.minimum(ends, steps - 1)
    over, starts = (batch.terminated | batch.truncated).any(-1), batch.first.any(-1)
    reward, discount = batch.reward.copy(), batch.discount.copy()
    for _ in range(n_step - 1):
        following = follower[last, columns]
        following = np.where(following < steps, following, last)
        going = (following != last) & fits[following, columns] & ~starts[following, columns]
        going &= ~over[ends[last, columns], columns]
        reward += going[..., None] * discount * batch.reward[following, columns]
        discount *= np.where(going[..., None], batch.discount[following, columns], 1)
        last = np.where(going, following, last)
    batch.reward, batch.discount = reward, discount
    return ends[last, columns]
