"""Everything that defines a model apart from its tensors. This is the content of `geovlm.json`."""

from typing import Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from geovlm.boxes import Angles
from geovlm.fusion import FusionConfig
from geovlm.media import DEFAULT_FRAMES, MAX_FRAMES
from geovlm.runtime.hub import Source
from geovlm.settings import Settings

Layout = Literal["geovlm", "vgllm", "geosense"]
Positions = Literal["grid", "text", "flat"]


class ModelConfig(Settings):
    format_version: Literal[1] = 1
    method: str
    backbone: Source
    encoder: Source | None = None
    fusion: FusionConfig | None = None
    # The width of the adapters beside the decoder's layers. With a fusion, they act only where geometry is used.
    adapter_rank: NonNegativeInt = 0
    trained: bool = False

    on_demand: bool = False
    # What a first pass may spend before its trigger. Training sets it from the reasoning that it teaches.
    reasoning_tokens: NonNegativeInt = 0

    # Whose image preparation and prompts the weights were trained with.
    layout: Layout = "geovlm"
    # On M-RoPE backbones. grid: images and geometry by row and column; text: only images; flat: neither.
    positions: Positions = "grid"
    frames: int = Field(DEFAULT_FRAMES, ge=1, le=MAX_FRAMES)
    tokens_per_frame: PositiveInt
    reference_frame: Literal["first", "last"] = "first"
    box_angles: Angles = "ZXY"

    # The checkpoint's tensors that change the backbone, so that a lost one is noticed.
    changes: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if (self.encoder is None) != (self.fusion is None) or (self.on_demand and self.fusion is None):
            raise ValueError("geometry needs both an encoder and a fusion")
        return self

    @property
    def has_channel(self) -> bool:
        return self.fusion is not None and self.fusion.kind == "channel"

    @property
    def has_token_gates(self) -> bool:
        return (
            self.fusion is not None
            and self.fusion.kind == "guide"
            and self.fusion.token_gate
            and bool(self.fusion.taps)
        )

    @property
    def adds_tokens(self) -> bool:
        """Whether the trigger and the boundary tokens are ours, numbered after the backbone's vocabulary."""
        return self.layout != "geosense" and (self.on_demand or self.has_channel)
