"""GeoSense's independent channel: geometry as tokens of its own, beside untouched image tokens."""

from typing import Literal

from pydantic import NonNegativeInt
from torch import Tensor

from geovlm.fusion.base import Fusion, Geometry, Projector, ProjectorConfig
from geovlm.settings import Settings


class ChannelConfig(Settings):
    kind: Literal["channel"] = "channel"
    projector: ProjectorConfig
    tap: NonNegativeInt  # The encoder layer that is projected.

    @property
    def encoder_layers(self) -> set[int]:
        return {self.tap}

    def build(self) -> "Channel":
        return Channel(self)


class Channel(Fusion):
    def __init__(self, config: ChannelConfig) -> None:
        super().__init__()
        self.tap = config.tap
        self.projector = Projector(config.projector)

    def at_input(self, hidden: Tensor, geometry: Geometry) -> Tensor:
        return hidden.index_copy(0, geometry.at, self.projector(geometry.features[self.tap]).to(hidden.dtype))
