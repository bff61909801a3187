"""An LSTM or GRU whose state is passed in and out, never kept."""

import torch
from torch import Tensor, nn


class Memory(nn.Module):
    def __init__(self, cell: str, inputs: int, width: int) -> None:
        super().__init__()
        self.is_lstm, self.width = cell == "lstm", width
        self.rnn = (nn.LSTM if self.is_lstm else nn.GRU)(inputs, width)
        self.carry_size = 2 * width if self.is_lstm else width

    def step(self, x: Tensor, carry: Tensor) -> tuple[Tensor, Tensor]:
        """One step of `[rows, inputs]`: the output, and the carry after it."""
        rnn = self.rnn
        weights = (rnn.weight_ih_l0, rnn.weight_hh_l0, rnn.bias_ih_l0, rnn.bias_hh_l0)
        if not self.is_lstm:
            output = torch.gru_cell(x, carry, *weights)  # type: ignore[arg-type]
            return output, output
        state = (carry[:, : self.width], carry[:, self.width :])
        output, cell = torch.lstm_cell(x, state, *weights)  # type: ignore[arg-type]
        return output, torch.cat([output, cell], -1)

    def forward(
        self, x: Tensor, carry: Tensor, first: Tensor, successor: Tensor | None = None
    ) -> Tensor:
        """The outputs for `[T, streams, inputs]`, from `carry` and with resets at `first`.

        Each stream is cut at its resets, and the pieces run side by side in one call. Given each
        row's `successor`, the result is instead the output one step after each row.
        """
        steps, streams = first.shape
        starts = first.clone()
        starts[0] = True
        piece = starts.T.reshape(-1).cumsum(0).view(streams, steps).T - 1
        time = torch.arange(steps, device=x.device)[:, None]
        position = time - (time * starts).cummax(0).values
        wanted = position if successor is None else position + 1

        padded = x.new_zeros(int(wanted.max()) + 1, int(piece[-1, -1]) + 1, x.shape[-1])
        if successor is not None:
            padded[wanted, piece] = successor  # all but each piece's last are overwritten next
        padded[position, piece] = x
        initial = x.new_zeros(1, padded.shape[1], self.carry_size)
        initial[0, piece[0]] = carry * ~first[0, :, None]

        halves = tuple(half.contiguous() for half in initial.chunk(2, -1))
        outputs: Tensor = self.rnn(padded, halves if self.is_lstm else initial)[0]
        return outputs[wanted, piece]
