"""Geometry encoders: frames to features on a requested grid, at requested layers."""

from geovlm.encoders import measured
from geovlm.encoders.base import Encoder, PretrainedEncoder
from geovlm.encoders.dinov2 import Dinov2Encoder
from geovlm.encoders.estimated import EstimatedEncoder
from geovlm.encoders.vggt import VggtEncoder
from geovlm.errors import InputError
from geovlm.files import PathLike
from geovlm.runtime.hub import Source
from geovlm.runtime.tensors import TensorFiles

ENCODERS: dict[str, type[PretrainedEncoder]] = {
    "VGGT": VggtEncoder,
    "DINOv2": Dinov2Encoder,
    "dinov2-depth": EstimatedEncoder,
}


def find_encoder(name: PathLike) -> Source:
    return Source(name=measured.NAME) if name == measured.NAME else Source.find(name)


def open_encoder(source: Source) -> Encoder:
    """Recognise an encoder by its tensors and check that all are there, without reading them."""
    if source == Source(name=measured.NAME):
        return measured.MeasuredEncoder()
    tensors = TensorFiles.of(source)
    for encoder in ENCODERS.values():
        if encoder.recognises(tensors):
            return encoder(tensors)
    raise InputError(f"{source.name}: holds no geometry encoder; supported: {', '.join(ENCODERS)}, {measured.NAME}")
