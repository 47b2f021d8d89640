"""Depth that a linear probe reads from DINOv2's features, given the features of measured depth.

What is nearer and farther carries over well from renders to photos. The scale does so less well.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from geovlm.boxes import Camera
from geovlm.encoders.base import EncoderModule, PretrainedEncoder
from geovlm.encoders.dinov2 import Dinov2Encoder
from geovlm.encoders.measured import MeasuredEncoder, PointFeatures
from geovlm.files import read_json
from geovlm.media.markers import covered_by_marks
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import TensorFiles, require_match
from geovlm.settings import Settings

KIND = "geovlm-depth-probe"
_ASSUMED_DEGREES = 55


class ProbeConfig(Settings):
    model_type: str = KIND
    encoder: Source
    layers: tuple[int, ...]


class EstimatedEncoder(PretrainedEncoder):
    depth, width = MeasuredEncoder.depth, MeasuredEncoder.width

    def __init__(self, tensors: TensorFiles) -> None:
        super().__init__(tensors)
        self.config = ProbeConfig.parse(read_json(path := tensors.folder / "config.json"), path)
        self.dinov2 = Dinov2Encoder(TensorFiles.of(self.config.encoder))
        self.patch = self.dinov2.patch
        require_match(tensors.shapes, {"weight": (len(self.config.layers) * self.dinov2.width + 1,)}, tensors.path)

    @staticmethod
    def recognises(tensors: TensorFiles) -> bool:
        return tensors.model_type == KIND

    @property
    def fingerprint(self) -> str:
        return super().fingerprint + self.dinov2.fingerprint

    def load(self, placement: Placement, last_layer: int) -> EncoderModule:
        dinov2 = self.dinov2.load(placement, max(self.config.layers))
        return EstimatedPoints(dinov2, self.config.layers, self.tensors["weight"], placement.dtype)


def probe_inputs(dinov2: EncoderModule, layers: Sequence[int], images: Tensor) -> Tensor:
    """(frames, rows, columns, layers * channels + 1), the last of which is 1."""
    tapped = dinov2(images, layers)
    features = torch.cat([F.layer_norm(tapped[n].float(), tapped[n].shape[-1:]) for n in layers], dim=-1)
    return F.pad(features, (0, 1), value=1)


class EstimatedPoints(EncoderModule):
    def __init__(self, dinov2: EncoderModule, layers: Sequence[int], weight: Tensor, dtype: torch.dtype) -> None:
        super().__init__()
        self.dinov2, self.layers, self.weight, self.features = dinov2, layers, weight.float(), PointFeatures(dtype)

    def distances(self, images: Tensor) -> Tensor:
        """(frames, H, W) metres from the camera, at the samples of a point map."""
        logarithms = probe_inputs(self.dinov2, self.layers, images).cpu() @ self.weight
        smooth = F.avg_pool2d(logarithms[:, None], 3, 1, 1, count_include_pad=False)  # A mark hides about one patch.
        return F.interpolate(smooth, scale_factor=MeasuredEncoder.patch, mode="bilinear")[:, 0].exp()

    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        distances = self.distances(images)
        size = distances.shape[2], distances.shape[1]
        camera = Camera.from_fov(size, _ASSUMED_DEGREES, "assumed", across=max(size))
        rays = torch.from_numpy(camera.rays(np.stack(np.meshgrid(*map(np.arange, size)), axis=-1))).float()
        points = distances[..., None] * F.normalize(rays, dim=-1)
        pictures = (255 * images).round().byte().movedim(1, -1).cpu().numpy()
        marks = np.stack([covered_by_marks(Image.fromarray(picture), size) for picture in pictures])
        maps = torch.cat([points, points, torch.from_numpy(marks).float()], dim=-1)
        return self.features(maps.movedim(-1, 1).to(images.device), layers)
