import torch
from torch.nn import functional as F
from torch.testing import assert_close

from rlrun.models.memory import unroll
from rlrun.models.transformer import Transformer


def test_a_step_is_attention_over_the_steps_so_far():
    cell, x = Transformer(3, width=8, context=5, heads=2), torch.randn(3, 1, 3)
    carry = torch.zeros(1, cell.carry_size)
    for row in x:
        y, carry = cell(row, carry)

    steps = cell.embed(x[:, 0]) + cell.age[-3:]
    normed = cell.norm(steps)
    key, value = normed @ cell.key_and_value.mT
    attended = F.scaled_dot_product_attention(cell.query(normed[-1]).view(2, 1, 4), key, value)
    expected = steps[-1] + cell.out(attended.flatten())
    assert_close(y[0], expected + cell.feed_forward(expected))


def test_it_sees_exactly_the_last_steps_of_its_own_episode():
    cell, x = Transformer(2, width=8, context=3), torch.randn(7, 1, 2, requires_grad=True)
    first = (torch.arange(7) == 5)[:, None]
    outputs = unroll(cell, x, torch.zeros(1, cell.carry_size), first)
    gradients = [torch.autograd.grad(y.square().sum(), x, retain_graph=True)[0] for y in outputs]
    seen = [gradient.any(-1).flatten().nonzero().flatten().tolist() for gradient in gradients]
    assert seen == [[0], [0, 1], [0, 1, 2], [1, 2, 3], [2, 3, 4], [5], [5, 6]]
