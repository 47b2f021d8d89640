"""A model's parts. Each is loaded when it is first needed, so that input can be checked before that."""

import logging
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from geovlm.backbones import Backbone, Sight
from geovlm.encoders import Encoder
from geovlm.encoders.base import EncoderModule
from geovlm.errors import InputError
from geovlm.fusion import merge_blocks
from geovlm.model import published
from geovlm.model.canvas import Canvas, plan_canvas
from geovlm.model.changes import apply_changes
from geovlm.model.config import ModelConfig, Positions
from geovlm.model.network import Network, own_modules
from geovlm.model.prompt import Prompter
from geovlm.model.views import Views
from geovlm.runtime.devices import (
    Device,
    DType,
    Placement,
    choose_device,
    choose_dtype,
    in_chunks,
    keep_freed_memory,
    parse_dtype,
    return_freed_memory,
)
from geovlm.runtime.frozen import lay_out, lay_out_layer
from geovlm.runtime.int8 import has_int8_arithmetic, quantize
from geovlm.runtime.tensors import fill

logger = logging.getLogger("geovlm")


class Assembly:
    def __init__(
        self,
        config: ModelConfig,
        backbone: Backbone,
        encoder: Encoder | None,
        stored: Mapping[str, Tensor],
        device: Device = None,
        dtype: DType = None,
    ) -> None:
        """`stored` holds what differs from the base weights: fusion, added tokens and backbone changes."""
        self.config, self.backbone, self.encoder, self.stored = config, backbone, encoder, stored
        self.device, self._dtype = choose_device(device), parse_dtype(dtype)
        self._int8 = self._dtype == torch.int8 and has_int8_arithmetic(self.device)
        if self._dtype == torch.int8:
            self._dtype = torch.bfloat16
            if not self._int8:
                logger.warning("int8 needs a CPU with AVX-512 VNNI, so this runs in bfloat16.")
        self.prompter = Prompter(backbone, config)
        self.for_captures: Assembly | None = None  # Another model, which takes the scenes that have depth.
        self._lender: Assembly | None = None
        if (fusion := config.fusion) is None or encoder is None:
            return
        sizes = fusion.projector
        if (sizes.channels, sizes.merge, sizes.width) != (encoder.width, backbone.merge, backbone.width):
            raise InputError(f"{backbone.source.name} and its encoder are not the sizes that this model was built on")
        if not fusion.encoder_layers or max(fusion.encoder_layers) >= encoder.depth:
            raise InputError(f"the fusion must read some of the encoder's layers 0 to {encoder.depth - 1}")
        if fusion.kind == "guide" and len(fusion.taps) > backbone.depth:
            raise InputError(f"cannot add geometry to {len(fusion.taps)} layers: the backbone has {backbone.depth}")

    def pair_with(self, for_captures: "Assembly") -> None:
        """Where neither changes their common backbone, it is loaded once."""
        self.for_captures = for_captures
        if for_captures.backbone is self.backbone and not self.config.changes + for_captures.config.changes:
            for_captures._lender = self

    @property
    def needs_depth(self) -> bool:
        return self.encoder is not None and self.encoder.needs_depth

    @cached_property
    def placement(self) -> Placement:
        parameters = sum(map(math.prod, self.backbone.weights.shapes.values()))
        return Placement(self.device, self._dtype or choose_dtype(self.device, parameters))

    @property
    def precision(self) -> str:
        return "int8" if self._int8 else str(self.placement.dtype).removeprefix("torch.")

    @cached_property
    def stock(self) -> Any:
        """The backbone as its transformers class. `network` shares its modules."""
        if self._lender is not None:
            return self._lender.stock
        others = published.GEOMETRY_PREFIXES if published.is_published(self.backbone) else ()
        stock = self.backbone.load(self.placement, others)
        self._speed_up(self.backbone.parts(stock).tower, but=self.backbone.parts(stock).connector)
        if self.device.type == "cpu":
            keep_freed_memory()
        return stock

    @cached_property
    def network(self) -> Network:
        with torch.device("meta"):
            own = own_modules(self.config, self.backbone)
        for name, parameter in own.named_parameters():
            # In 16 bits a gate near zero could not take the small steps that training gives it.
            parameter.data = parameter.data.to(torch.float32 if name.endswith("alphas") else self.placement.dtype)
        fill(own, self.stored, self.placement)
        network = Network(self.backbone, self.backbone.parts(self.stock), own).eval().requires_grad_(False)
        apply_changes(network, self.stored, self.config.changes)
        if network.head.weight is not network.decoder.embed_tokens.weight:
            lay_out_layer(network.head)
        self._speed_up(network.decoder, outliers=True)
        return network

    @cached_property
    def encoder_module(self) -> EncoderModule:
        assert self.encoder is not None and self.config.fusion is not None
        module = self.encoder.load(self.placement, max(self.config.fusion.encoder_layers))
        self._speed_up(module)
        return module

    def _speed_up(self, module: nn.Module, but: nn.Module | None = None, outliers: bool = False) -> None:
        if self._int8:
            quantize(module, but, outliers)
        else:
            lay_out(module, but)
        return_freed_memory()

    def load(self) -> None:
        """Read every weight now, apart from an encoder that is only used on demand."""
        _ = self.network
        if self.encoder is not None and not self.config.on_demand:
            _ = self.encoder_module

    def use_positions(self, positions: Positions) -> None:
        self.config = self.prompter.config = self.config.replace(positions=positions)

    def canvas(self, images: Sequence[Image.Image], crop: bool = False) -> Canvas:
        return plan_canvas([image.size for image in images], self.config, self.backbone, crop)

    @torch.no_grad()
    def see(self, views: Views) -> Sight:
        """Run the frozen vision tower."""
        height, width = (tokens * self.backbone.merge * self.backbone.patch for tokens in views.canvas.grid)
        pixels = views.at(self.backbone.patch)[:, :, :height, :width].to(self.device)
        tower = self.backbone.parts(self.stock).tower
        chunks = in_chunks(pixels, height * width // self.backbone.patch**2)
        sights = [self.backbone.see(tower, self._floats(chunk)) for chunk in chunks]
        levels = zip(*(sight.levels for sight in sights), strict=True)
        return Sight(torch.cat([sight.patches for sight in sights]), tuple(map(torch.cat, levels)))

    @torch.no_grad()
    def sense(self, views: Views) -> dict[int, Tensor]:
        """Run the frozen encoder. Each layer that the fusion reads is (tokens, merge * merge, channels)."""
        assert self.encoder is not None and self.config.fusion is not None

        def ordered(frames: Tensor) -> Tensor:
            return frames.flip(0) if self.config.reference_frame == "last" else frames

        pixels = ordered(self._floats(views.of(self.encoder)))
        layers = self.encoder_module(pixels, self.config.fusion.encoder_layers)
        return {layer: merge_blocks(ordered(layers.pop(layer)), self.backbone.merge) for layer in list(layers)}

    def _floats(self, pixels: Tensor) -> Tensor:
        pixels = pixels.to(self.device).contiguous()
        return pixels if pixels.is_floating_point() else pixels / 255
