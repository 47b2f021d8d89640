"""GUIDE: an input anchor, and gated geometry after each of the first decoder layers.

    input:    h = h + P(f[anchor])
    layer l:  h = h + tanh(alpha[l]) * sigmoid(MLP[l](h)) * P[l](f[taps[l]])

With no taps this is VG-LLM.
"""

import math
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn

from geovlm.fusion.base import Fusion, Geometry, Projector, ProjectorConfig
from geovlm.settings import Settings


def sample_layers(depth: int, count: int) -> tuple[int, ...]:
    """`count` evenly spaced encoder layers up to the last, skipping the first quarter if enough remain."""
    skipped = depth // 4 if count <= depth - depth // 4 else 0
    return tuple(skipped - 1 + math.ceil((depth - skipped) * step / count) for step in range(1, count + 1))


class GuideConfig(Settings):
    kind: Literal["guide"] = "guide"
    projector: ProjectorConfig
    anchor: NonNegativeInt | None  # The encoder layer that is added to the input.
    taps: tuple[NonNegativeInt, ...] = ()  # taps[l] is the encoder layer added after decoder layer l.
    token_gate: bool = True
    layer_gate: bool = True
    per_channel_gate: bool = False
    gate_hidden: PositiveInt = 64
    shared_projector: bool = False  # One projector for all taps.
    initial_alpha: float = 0.0

    @property
    def encoder_layers(self) -> set[int]:
        return {layer for layer in (self.anchor, *self.taps) if layer is not None}

    def build(self) -> "Guide":
        return Guide(self)


class TokenGate(nn.Module):
    """How much geometry each visual token asks for, from 0 to 1."""

    def __init__(self, width: int, hidden: int, per_channel: bool) -> None:
        super().__init__()
        self.up = nn.Linear(width, hidden)
        self.down = nn.Linear(hidden, width if per_channel else 1)

    def forward(self, hidden: Tensor) -> Tensor:
        normed = F.rms_norm(hidden, hidden.shape[-1:], eps=1e-6).to(self.up.weight.dtype)
        return self.down(F.gelu(self.up(normed))).sigmoid()


class Guide(Fusion):
    def __init__(self, config: GuideConfig) -> None:
        super().__init__()
        self.config = config
        layers = len(config.taps)
        self.anchor = None if config.anchor is None else Projector(config.projector)
        projectors = [Projector(config.projector) for _ in range(min(layers, 1) if config.shared_projector else layers)]
        self.projectors = nn.ModuleList(projectors)
        self.token_gates = nn.ModuleList(
            TokenGate(config.projector.width, config.gate_hidden, config.per_channel_gate)
            for _ in range(layers if config.token_gate else 0)
        )
        self.alphas = (
            nn.Parameter(torch.full((layers,), config.initial_alpha)) if layers and config.layer_gate else None
        )

        # A fresh model equals its backbone. Zeroing a gate and its projector would stop both gradients.
        for projector in [self.anchor, *([] if config.layer_gate else projectors)]:
            if projector is not None:
                projector.silence()

    def at_input(self, hidden: Tensor, geometry: Geometry) -> Tensor:
        if self.anchor is None or self.config.anchor is None:
            return hidden
        return hidden.index_add(0, geometry.at, self.anchor(geometry.features[self.config.anchor]).to(hidden.dtype))

    def after_layer(self, layer: int, hidden: Tensor, geometry: Geometry) -> Tensor:
        if layer >= len(self.config.taps):
            return hidden
        projector = self.projectors[0 if self.config.shared_projector else layer]
        update = projector(geometry.features[self.config.taps[layer]])
        if self.token_gates:
            gate = self.token_gates[layer](hidden[geometry.at])
            geometry.gates.append(gate.detach().mean(dim=1))
            update = gate * update
        if self.alphas is not None:
            update = self.alphas[layer].tanh() * update
        return hidden.index_add(0, geometry.at, update.to(hidden.dtype))
