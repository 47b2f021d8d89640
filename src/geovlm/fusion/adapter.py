"""Small layers beside a language model's own, which act only on dialogues that have geometry.

They let a frozen backbone learn to use geometry, and leave it exactly as it was without.
"""

import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.scaling import root_mean_square

# For the layer's input, and its attention's queries, keys and values. Where attention looks must change the most.
_GAINS = (0.04, 0.6, 0.6, 0.25)


class Adapter(nn.Module):
    def __init__(self, width: int, rank: int, query_width: int, key_width: int) -> None:
        super().__init__()
        self.widths = [width, query_width, key_width, key_width]
        self.down = nn.Linear(width, rank)
        self.up = nn.Linear(rank, sum(self.widths), bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, hidden: Tensor, active: Tensor) -> list[Tensor]:
        """The four changes, (tokens, width) each. `active` (tokens, 1) is false where nothing may change."""
        inner = F.gelu(self.down((hidden / root_mean_square(hidden)).to(self.down.weight.dtype))) * active
        weights = self.up.weight.split(self.widths)
        return [F.linear(gain * inner, weight).to(hidden.dtype) for gain, weight in zip(_GAINS, weights, strict=True)]
