"""`run.model(...)`, and torch's own tools on a model."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from torch.testing import assert_close

from tests.cases.toys import Noise, Secret
from tests.harness import ALGOS, action_kind, start
from tests.models.test_own_parts import EVERYTHING, VECTOR, model_of


@pytest.mark.parametrize("model", ["model=mlp", "model=lstm"])
@pytest.mark.parametrize("algo", ALGOS)
def test_all_zero_parameters_give_zero_outputs(algo, model):
    started = start(algo, Noise, {}, model, actions=action_kind(algo))
    zeros = {name: torch.zeros_like(x) for name, x in started.model.named_parameters()}
    output = torch.func.functional_call(started.model, zeros, (torch.ones(2, 3),))
    assert not output.value.any() and not output.features.any()
    assert started.model(torch.ones(2, 3)).value.all()


@pytest.mark.parametrize("space", [EVERYTHING, Discrete(4, start=1), Box(0, 1, (2, 3))], ids=str)
def test_a_list_of_the_envs_observations_gives_what_their_arrays_give(space):
    model, seen = model_of(space), [space.sample() for _ in range(3)]
    output = model(seen)
    each = [model(model.codec.encode(obs)[0][None, None]).value for obs in seen]
    assert output.value.shape == (1, 3, 1) and output.carry is None
    assert_close(output.value, torch.cat(each, 1))
    logits = model.actor[0].head(output.features)
    assert_close(logits.log_softmax(-1), output.dist.log_probs[0])


def test_a_list_in_the_stored_layout_still_works_and_anything_else_names_its_fault():
    model = model_of(Discrete(3))
    assert_close(model([[0, 0, 1], [1, 0, 0]]).value, model([2, 0]).value)
    with pytest.raises(ValueError, match="is 7"):
        model([7, 1])
    mixed = model_of(Dict(eye=EVERYTHING["eye"], pose=VECTOR))
    with pytest.raises(ValueError, match="list of the env's own observations"):
        mixed(np.zeros((2, 5, 6, 3), np.uint8))
    with pytest.raises(ValueError, match=r"observation\['pose'\]"):
        mixed([{"eye": EVERYTHING["eye"].sample()}])


def test_memory_can_be_given_and_taken_on():
    model, seen = model_of(VECTOR, cell="lstm"), [VECTOR.sample() for _ in range(4)]
    whole, start_ = model(seen, sequence=True), model(seen[:3], sequence=True)
    last = model(seen[3:], carry=start_.carry)
    assert whole.value.shape == (4, 1, 1)
    assert_close((last.value[0], last.carry), (whole.value[3], whole.carry))
    assert not torch.allclose(model(seen[3:]).value, last.value)


def test_a_central_critic_has_a_value_only_with_a_state():
    started = start("ppo", Secret, {}, "critic=central").scramble()
    model, spec = started.model, started.run.spec
    obs = dict(zip(spec.agents, [x.sample() for x in spec.observation_spaces], strict=True))
    states = [spec.state_space.sample() for _ in range(2)]
    value = model([obs, obs], state=states).value
    expected = [list(started.agent().value(obs, state=state).values()) for state in states]
    np.testing.assert_allclose(value.detach()[0], expected, atol=1e-5)
    assert not torch.allclose(*value[0]) and model([obs]).value is None


def test_features_are_those_of_the_weights_at_the_call():
    model = model_of(VECTOR)
    before = model(torch.ones(1, 3))
    torch.nn.init.zeros_(model.actor[0].hidden[0].weight)
    assert before.features.all() and not model(torch.ones(1, 3)).features.any()
