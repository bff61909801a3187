"""Heads that are more than one layer."""

import torch
from torch import Tensor, nn


class Branches(nn.ModuleList):
    """Independent heads on one input, such as twin critics. Their outputs are joined."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self], -1)


class StateDependentNoise(nn.Module):
    """gSDE (Raffin et al. 2022): the noise is the features times a Gaussian matrix.

    It follows the head's outputs with that noise's log standard deviations. As in
    Stable-Baselines3's PPO, they pass no gradient to the features.
    """

    def __init__(self, head: nn.Module, inputs: int, actions: int, log_std: float) -> None:
        super().__init__()
        self.head = head
        self.log_std = nn.Parameter(torch.full((inputs, actions), float(log_std)))

    def forward(self, x: Tensor) -> Tensor:
        variance = x.detach().square() @ (2 * self.log_std).exp() + 1e-6
        return torch.cat([self.head(x), 0.5 * variance.log()], -1)
