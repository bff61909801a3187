import pytest
import torch
from torch.testing import assert_close

from rlrun.core import torch_private


def tensors():
    torch.manual_seed(0)
    return [torch.randn(3, 2).T, torch.randn(()), torch.randn(4)]


@pytest.fixture(params=["private", "public"])
def either_way(request, monkeypatch):
    names = [
        "_flatten",
        "_foreach_add",
        "_foreach_lerp",
        "_fused_adam",
        "_linear",
        "_tanh_backward",
    ]
    for name in names:
        assert getattr(torch_private, name) is not None
        if request.param == "public":
            monkeypatch.setattr(torch_private, name, None)


def test_joined_is_cat(either_way):
    assert torch.equal(torch_private.joined(tensors()), torch.cat([x.flatten() for x in tensors()]))


def test_lists_are_moved_as_each_tensor_would_be(either_way):
    added, moved, others = tensors(), tensors(), [x.cos() for x in tensors()]
    torch_private.add_each_(added, others)
    torch_private.lerp_each_(moved, others, 0.3)
    assert_close(added, [x + x.cos() for x in tensors()])
    assert_close(moved, [x.lerp(x.cos(), 0.3) for x in tensors()])


def test_uncorrected_adam_follows_its_formula(either_way):
    weight, gradient, mean, square = torch.tensor([[1.0], [2.0], [4.0], [14.0]])
    tensors = weight, gradient, mean, square
    torch_private.uncorrected_adam_(*tensors, size=2.0, eps=1.0, betas=(0.5, 0.5))
    assert (mean.item(), square.item(), weight.item()) == (3, 9, 1 - 2 * 3 / (3 + 1))


def test_onednn_linear_is_linear(either_way):
    x, weight, bias = torch.randn(3, 5).T, torch.randn(2, 3), torch.randn(2)
    assert_close(torch_private.onednn_linear(x, weight, bias), x @ weight.T + bias)


def test_tanh_slope_follows_its_formula(either_way):
    assert torch_private.tanh_slope(torch.tensor(2.0), torch.tensor(0.5)) == 1.5


def test_a_transform_is_noticed_only_inside_it():
    inside = torch.func.vmap(lambda x: x + torch_private.is_transformed())(torch.zeros(1))
    assert (inside.item(), torch_private.is_transformed()) == (1, False)


def gradient(x, keys):
    return torch.autograd.grad((x.sin() * keys["times"]).sum(), x)[0]


@pytest.mark.slow
def test_a_whole_graph_is_called_directly_only_while_it_fits():
    seen, fitted = set(), []

    def watch(dependencies):
        seen.update((one.name, one.value) for one in dependencies if type(one.value) is float)
        return [True] * len(dependencies)

    whole = torch_private.WholeGraph(gradient, watch, {}, "eager")
    for times in (2.0, 2.0, 3.0, 2.0, 3.0):
        arguments = {"x": torch.randn(3, requires_grad=True), "keys": {"times": times}}
        fitted.append(graph := whole.fitting(arguments))
        assert_close((graph or whole.trace)(**arguments), gradient(**arguments))
    assert [graph is not None for graph in fitted] == [False, True, False, True, True]
    assert seen == {("keys['times']", 2), ("keys['times']", 3)}
    assert not torch._dynamo.config.trace_autograd_ops


def test_a_name_that_the_compiler_has_lost_is_noticed(monkeypatch):
    assert torch_private.missing_for_graphs() is None
    monkeypatch.delattr(torch._dynamo.eval_frame, "_debug_get_cache_entry_list")
    assert torch_private.missing_for_graphs().endswith("_debug_get_cache_entry_list")
