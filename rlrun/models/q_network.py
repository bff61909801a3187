"""One value for each discrete action."""

from torch import Tensor

from rlrun.core.batch import Array, Batch, Obs
from rlrun.core.distributions import Distribution, mask_illegal
from rlrun.core.spec import EnvSpec
from rlrun.models.model import Model, Output
from rlrun.models.options import HeadOptions, ModelOptions


class QNetwork(Model):
    """Its role is `critic`. With `dueling` (Wang et al. 2016) the last output is a state value."""

    acts_from_head = True

    def __init__(self, spec: EnvSpec, options: ModelOptions, *, dueling: bool) -> None:
        head = HeadOptions(outputs=spec.action.encoded_size + dueling, section="actor")
        super().__init__(spec, options, {"critic": head})
        self.dueling = dueling

    def output(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Output:
        q = self.q(obs, carry, first)
        value = mask_illegal(q, obs.mask).amax(-1)
        return Output(Distribution(self.spec.action, q, mask=obs.mask), value, q)

    def distribution(self, outputs: Tensor, obs: Obs) -> Distribution:
        return Distribution(self.spec.action, self.scores(outputs), mask=obs.mask)

    def scores(self, outputs: Array) -> Array:
        """A dueling head's state value does not change the order."""
        return outputs[..., :-1] if self.dueling else outputs

    def q(self, obs: Obs, carry: Tensor | None, first: Tensor) -> Tensor:
        return self._q(self.features("critic", obs, carry, first))

    def next_q(self, batch: Batch) -> Tensor:
        return self._q(self.next_features("critic", batch))

    def _q(self, features: Tensor) -> Tensor:
        outputs = self.head("critic", features)
        if not self.dueling:
            return outputs
        advantages = outputs[..., :-1]
        return outputs[..., -1:] + advantages - advantages.mean(-1, keepdim=True)
