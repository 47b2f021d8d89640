"""DINOv2 through transformers. It sees one frame at a time."""

import math
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Dinov2Config, Dinov2Model

from geovlm.encoders.base import EncoderModule, PretrainedEncoder, imagenet_normalized
from geovlm.errors import InputError
from geovlm.files import read_json
from geovlm.runtime.devices import Placement, in_chunks
from geovlm.runtime.pretrained import load_stock
from geovlm.runtime.tensors import TensorFiles


class Dinov2Encoder(PretrainedEncoder):
    def __init__(self, tensors: TensorFiles) -> None:
        super().__init__(tensors)
        self.config = Dinov2Config.from_dict(read_json(tensors.folder / "config.json"))
        self.patch = self.config.patch_size
        self.depth = self.config.num_hidden_layers
        self.width = self.config.hidden_size
        # transformers renames tensors as it loads them, so until then only their total can be checked.
        with torch.device("meta"):
            needed = Dinov2Model(self.config).num_parameters()
        if (found := sum(map(math.prod, tensors.shapes.values()))) != needed:
            fault = "missing" if found < needed else "unexpected"
            raise InputError(f"{tensors.path}: {fault} tensors: it holds {found:,} parameters, not {needed:,}")

    @staticmethod
    def recognises(tensors: TensorFiles) -> bool:
        return tensors.model_type == "dinov2"

    def load(self, placement: Placement, last_layer: int) -> EncoderModule:
        stock = load_stock(Dinov2Model, self.tensors, self.config, placement)
        return Dinov2Layers(stock.embeddings, stock.encoder.layer[: last_layer + 1])


class Dinov2Layers(EncoderModule):
    def __init__(self, embeddings: Any, blocks: nn.ModuleList) -> None:
        super().__init__()
        self.embeddings = embeddings
        self.blocks = blocks

    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        chunks = in_chunks(images, images.shape[2:].numel() // self.embeddings.patch_size**2)
        tapped = [self._tapped(chunk, layers) for chunk in chunks]
        return {layer: torch.cat([own.pop(layer) for own in tapped]) for layer in list(tapped[0])}

    def _tapped(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        rows = images.shape[2] // self.embeddings.patch_size
        tokens = self.embeddings(imagenet_normalized(images).to(self.embeddings.cls_token.dtype))
        tapped = {}
        for layer in range(max(layers) + 1):
            tokens = self.blocks[layer](tokens)
            if layer in layers:
                tapped[layer] = tokens[:, 1:].unflatten(1, (rows, -1))
        return tapped
