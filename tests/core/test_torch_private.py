import torch
from torch.testing import assert_close

from rlrun.core import torch_private


def tensors():
    torch.manual_seed(0)
    return [torch.randn(3, 2).T, torch.randn(()), torch.randn(4)]


def test_joined_is_cat():
    assert torch.equal(torch_private.joined(tensors()), torch.cat([x.flatten() for x in tensors()]))


def test_lists_are_moved_as_each_tensor_would_be():
    added, moved, others = tensors(), tensors(), [x.cos() for x in tensors()]
    torch_private.add_each_(added, others)
    torch_private.lerp_each_(moved, others, 0.3)
    assert_close(added, [x + x.cos() for x in tensors()])
    assert_close(moved, [x.lerp(x.cos(), 0.3) for x in tensors()])


def test_uncorrected_adam_follows_its_formula():
    weight, gradient, mean, square = torch.tensor([[1.0], [2.0], [4.0], [14.0]])
    tensors = weight, gradient, mean, square
    torch_private.uncorrected_adam_(*tensors, size=2.0, eps=1.0, betas=(0.5, 0.5))
    assert (mean.item(), square.item(), weight.item()) == (3, 9, 1 - 2 * 3 / (3 + 1))


def gradient(x, keys):
    return torch.autograd.grad((x.sin() * keys["times"]).sum(), x)[0]


def test_a_whole_graph_is_called_directly_only_while_it_fits(monkeypatch):
    real, entries, seen = torch.compile, [], set()

    def counted(function, *, options, **settings):
        traced = real(function, backend="eager", options=options, **settings)
        return lambda **arguments: entries.append(1) or traced(**arguments)

    def watch(dependencies):
        seen.update((one.name, one.value) for one in dependencies if isinstance(one.value, int))
        return [True] * len(dependencies)

    monkeypatch.setattr(torch, "compile", counted)
    graph = torch_private.WholeGraph(gradient, watch, {})
    for times in (2, 2, 3, 3):
        arguments = {"x": torch.randn(3, requires_grad=True), "keys": {"times": times}}
        assert_close(graph(**arguments), gradient(**arguments))
    assert len(entries) == 2
    assert ("keys['times']", 2) in seen
