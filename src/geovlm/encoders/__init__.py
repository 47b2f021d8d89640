"""Geometry encoders: frames to features on a requested grid, at requested layers."""

from geovlm.encoders.base import Encoder
from geovlm.encoders.dinov2 import Dinov2Encoder
from geovlm.encoders.vggt import VggtEncoder
from geovlm.errors import InputError
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import TensorFiles

ENCODERS: dict[str, type[Encoder]] = {"VGGT": VggtEncoder, "DINOv2": Dinov2Encoder}


def open_encoder(source: Source) -> Encoder:
    """Recognise an encoder by its tensors and check that all are there, without reading them."""
    tensors = TensorFiles.of(source)
    for encoder in ENCODERS.values():
        if encoder.recognises(tensors):
            return encoder(tensors)
    raise InputError(f"{source.name}: holds no geometry encoder; supported: {', '.join(ENCODERS)}")
