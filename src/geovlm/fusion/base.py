"""What every fusion offers, and the projector that they share."""

from dataclasses import dataclass, field

import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from geovlm.settings import Settings


@dataclass(frozen=True)
class Geometry:
    """The geometry of a sequence, from any number of scenes."""

    features: dict[int, Tensor]  # Encoder layer to (tokens, merge * merge, channels).
    at: Tensor  # (tokens,) places in the sequence.
    gates: list[Tensor] = field(default_factory=list)  # The fusion adds its token gates here, (tokens,) a layer.


def merge_blocks(features: Tensor, merge: int) -> Tensor:
    """Group (frames, rows, columns, channels) into (tokens, merge * merge, channels), all in reading order.

    Rows and columns that do not fill a block are dropped, as they are from the backbone's image.
    """
    frames, rows, columns, channels = features.shape
    rows, columns = rows // merge, columns // merge
    blocks = features[:, : rows * merge, : columns * merge].reshape(frames, rows, merge, columns, merge, channels)
    return blocks.transpose(2, 3).reshape(-1, merge * merge, channels)


class ProjectorConfig(Settings):
    channels: PositiveInt  # Of one encoder feature.
    merge: PositiveInt  # The backbone makes one token of merge x merge patches.
    hidden: PositiveInt
    width: PositiveInt  # Of the language model.
    scale: PositiveFloat = 1.0  # Brings the output to the size of the backbone's visual tokens.


class Projector(nn.Module):
    """RMSNorm on each feature, then a two-layer MLP on each block of features."""

    def __init__(self, config: ProjectorConfig) -> None:
        super().__init__()
        self.scale = config.scale
        self.norm = nn.RMSNorm(config.channels, eps=1e-6)
        self.up = nn.Linear(config.channels * config.merge**2, config.hidden)
        self.down = nn.Linear(config.hidden, config.width)

    def forward(self, blocks: Tensor) -> Tensor:
        """(tokens, merge * merge, channels) to (tokens, width)."""
        return self.scale * self.down(F.gelu(self.up(self.norm(blocks.to(self.norm.weight.dtype)).flatten(1))))

    def silence(self) -> None:
        """Start with an output of zero. Gradients still reach the last layer, and through it the rest."""
        nn.init.zeros_(self.down.weight)
        nn.init.zeros_(self.down.bias)


class Fusion(nn.Module):
    """Changes a language model's hidden states, (sequence, width), at the places that have geometry."""

    def at_input(self, hidden: Tensor, geometry: Geometry) -> Tensor:
        return hidden

    def after_layer(self, layer: int, hidden: Tensor, geometry: Geometry) -> Tensor:
        return hidden
