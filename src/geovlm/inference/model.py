"""`load` and `build`, and the model that they return."""

import logging
from pathlib import Path
from typing import Any

import torch

from geovlm.files import PathLike, new_folder
from geovlm.inference.scene import Scene
from geovlm.media import Footage, Media
from geovlm.media.footage import Points
from geovlm.model import checkpoint
from geovlm.model.assembly import Assembly
from geovlm.model.config import ModelConfig, Positions
from geovlm.runtime.devices import Device, DType
from geovlm.runtime.hub import Source

logger = logging.getLogger("geovlm")


class Model:
    """A vision-language model with a geometry encoder. It holds nothing about any scene."""

    def __init__(self, assembly: Assembly) -> None:
        self.assembly = assembly

    @property
    def config(self) -> ModelConfig:
        return self.assembly.config

    @property
    def device(self) -> torch.device:
        return self.assembly.device

    @property
    def dtype(self) -> torch.dtype:
        return self.assembly.placement.dtype

    def scene(
        self,
        media: Media,
        frames: int | None = None,
        *,
        points: Points = (),
        depth_scale: float | None = None,
        fov: float | None = None,
        camera_model: PathLike | None = None,
        crop: bool = False,
    ) -> Scene:
        """Read a video, photos, a folder of frames, a capture, PIL images or arrays, keeping at most `frames`.

        `points` are (frame, x, y), and are marked red, blue, green and yellow. `depth_scale` is a
        capture's depth unit. `fov` (horizontal degrees) or `camera_model` (VGGT) give the intrinsics for
        drawing boxes. `crop` cuts portrait frames to a square, as the published checkpoints' code does.
        """
        chosen = Footage(media, frames, depth_scale=depth_scale).read(self.config.frames, points)
        return Scene(self.assembly, chosen, crop, fov, camera_model)

    def save(self, folder: PathLike) -> None:
        """Write what differs from the base weights to a new or empty folder."""
        with new_folder(Path(folder).expanduser()) as scratch:
            checkpoint.save(self.assembly, scratch)

    def warn_if_untrained(self) -> None:
        if self.config.fusion is not None and not self.config.trained:
            logger.warning("This model's fusion is untrained, so geometry does not help its answers yet.")

    def __repr__(self) -> str:
        encoder = self.config.encoder and self.config.encoder.name
        return f"Model(method={self.config.method!r}, backbone={self.config.backbone.name!r}, encoder={encoder!r})"


def load(
    model: PathLike | None = None,
    *,
    device: Device = None,
    dtype: DType = None,
    positions: Positions | None = None,
) -> Model:
    """Open a folder or hub id: one of our models, a published checkpoint or a plain VLM.

    With no name, open the bundled pair: `scene` picks small-rgbd where there is depth, and else small-video.
    `positions` overrides the position scheme it was trained with.
    """
    loaded = Model(checkpoint.open_model(None if model is None else Source.find(model), device, dtype, positions))
    loaded.assembly.load()
    loaded.warn_if_untrained()
    return loaded


def build(
    backbone: PathLike = checkpoint.DEFAULT_BACKBONE,
    encoder: PathLike | None = checkpoint.DEFAULT_ENCODER,
    method: str = "guide",
    *,
    device: Device = None,
    dtype: DType = None,
    seed: int = 0,
    **options: Any,
) -> Model:
    """Make an untrained model. `method` is guide, guide-on-demand, geosense, vgllm or none.

    `options` change the method, such as `layers=3, layer_gate=False`. The base weights are loaded
    at the first question.
    """
    return Model(checkpoint.create(backbone, encoder, method, device, dtype, seed, **options))
