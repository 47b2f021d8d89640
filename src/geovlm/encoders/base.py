"""What every geometry encoder offers."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import ClassVar

from torch import Tensor, nn

from geovlm.runtime.devices import Placement
from geovlm.runtime.tensors import TensorFiles


class Encoder(ABC):
    """A frozen encoder's description. Its weights are read only by `load`."""

    patch: int  # Pixels a side of one feature.
    depth: int  # Layers that can be tapped.
    width: int  # Channels of each feature.
    needs_depth: ClassVar[bool] = False  # If so, it is given point maps in place of pictures.

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when its features would."""

    @abstractmethod
    def load(self, placement: Placement, last_layer: int) -> "EncoderModule":
        """The encoder, up to and including `last_layer`."""


class PretrainedEncoder(Encoder):
    def __init__(self, tensors: TensorFiles) -> None:
        self.tensors = tensors

    @staticmethod
    @abstractmethod
    def recognises(tensors: TensorFiles) -> bool: ...

    @property
    def fingerprint(self) -> str:
        return self.tensors.fingerprint


class EncoderModule(nn.Module):
    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        """One scene's (frames, 3, H, W) RGB in [0, 1], to (frames, H / patch, W / patch, width) a layer."""
        raise NotImplementedError


def imagenet_normalized(images: Tensor) -> Tensor:
    mean, std = images.new_tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    return (images - mean) / std
