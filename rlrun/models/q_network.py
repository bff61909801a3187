"""One value for each discrete action."""

from functools import partial

from torch import Tensor

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.distributions import Distribution
from rlrun.core.spec import EnvSpec
from rlrun.models.mixer import mixer_heads, team_value
from rlrun.models.model import Model, Output
from rlrun.models.options import HeadOptions, ModelOptions
from rlrun.models.successors import on_successors


class QNetwork(Model):
    """One value for each Discrete action. Its network has the role `critic`.

    With `dueling` (Wang et al. 2016) the head's last output is a state value. With `quantiles`, the
    head gives that many sets of outputs, on a new first axis. Under a central critic, `q` is each
    agent's own utility, and values are the team's.
    """

    def __init__(
        self, spec: EnvSpec, options: ModelOptions, *, dueling: bool, quantiles: int | None = None
    ) -> None:
        outputs = (spec.action.encoded_size + dueling) * (quantiles or 1)
        head = HeadOptions(outputs=outputs, per_action=quantiles or 1, section="actor")
        super().__init__(spec, options, {"critic": head, **mixer_heads(spec, options)})
        self.dueling, self.quantiles = dueling, quantiles

    def q_values(self, batch: Batch, *, train: bool = False) -> Tensor:
        """The value of every action, `[T, B, N, actions]`. Any quantiles are on a first axis."""
        with self.in_mode(train, batch.first):
            if self.is_unmodified():
                return self.q(batch.obs, batch.carry, batch.first)
            q: Tensor = self(batch, train=train).q
            if not self.quantiles:
                return q
            quantiles = self.q(batch.obs, batch.carry, batch.first)
            return quantiles + (q - self.expected(quantiles))  # moved to the mean that acts

    def next_q_values(self, batch: Batch, *, train: bool = False) -> Tensor:
        """`q_values` for each row's next observation."""
        if not self.is_unmodified():
            q_values = partial(self.q_values, train=train)
            return on_successors(self, q_values, batch, time_axis=1 if self.quantiles else 0)
        with self.in_mode(train, batch.first):
            return self._q(self._next_head_outputs("critic", batch))

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        q = self.expected(self.q(obs, carry, first))
        dist = Distribution(self.spec.action, q, mask=obs.mask)
        if "mixer" in self.roles and obs.state is None:
            return Output(dist, None, q)
        return Output(dist, self.value_of(q, dist.mode(), obs), q)

    def distribution(self, outputs: Tensor, obs: Obs) -> Distribution:
        return Distribution(self.spec.action, self.scores(outputs), mask=obs.mask)

    def scores(self, outputs: Array) -> Array:
        """A dueling head's state value does not change the order."""
        if self.quantiles:
            outputs = outputs.reshape(*outputs.shape[:-1], self.quantiles, -1).mean(-2)
        return outputs[..., :-1] if self.dueling else outputs

    def q(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor:
        return self._q(self._head_outputs("critic", obs, carry, first))

    def expected(self, q: Tensor) -> Tensor:
        return q.mean(0) if self.quantiles else q

    def value_of(self, q: Tensor, action: Tensor, obs: Obs, *, train: bool = False) -> Tensor:
        """The value in `q` of one action for each row, `[T, B, N, 1]`. `train` is the mixer's."""
        own = q.gather(-1, action.expand(*q.shape[:-1], 1) if q.ndim > 4 else action).squeeze(-1)
        if not self.options.central:
            return own
        with self.in_mode(train, action):
            return team_value(self, own, obs)

    def _q(self, outputs: Tensor) -> Tensor:
        if self.quantiles:
            outputs = outputs.unflatten(-1, (self.quantiles, -1)).movedim(-2, 0)
        if not self.dueling:
            return outputs
        advantages = outputs[..., :-1]
        return outputs[..., -1:] + advantages - advantages.mean(-1, keepdim=True)
