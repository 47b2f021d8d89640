"""VGGT's aggregator: DINOv2 on each frame, then attention that alternates within and across frames.

Modules are named as in the published weights.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.encoders.base import EncoderModule, PretrainedEncoder, imagenet_normalized
from geovlm.encoders.vggt_block import Block, LayerNorm, rotary_tables
from geovlm.errors import InputError
from geovlm.runtime.devices import Placement, in_chunks
from geovlm.runtime.tensors import Shapes, TensorFiles, fill, require_match, shapes_of

# On its own, and inside the two generations of VG-LLM checkpoints.
_PREFIXES = ("aggregator.", "geometry_encoder.vggt.aggregator.", "vggt.aggregator.")


@dataclass(frozen=True)
class Sizes:
    width: int
    head_width: int
    mlp_width: int
    patch: int
    registers: int
    table_entries: int
    dino_blocks: int
    pairs: int

    @classmethod
    def of(cls, shapes: Shapes) -> "Sizes":
        def blocks(prefix: str) -> int:
            return 1 + max(int(name[len(prefix) :].split(".")[0]) for name in shapes if name.startswith(prefix))

        return cls(
            width=shapes["camera_token"][-1],
            head_width=shapes["frame_blocks.0.attn.q_norm.weight"][0],
            mlp_width=shapes["patch_embed.blocks.0.mlp.fc1.weight"][0],
            patch=shapes["patch_embed.patch_embed.proj.weight"][-1],
            registers=shapes["register_token"][2],
            table_entries=shapes["patch_embed.pos_embed"][1],
            dino_blocks=blocks("patch_embed.blocks."),
            pairs=blocks("frame_blocks."),
        )

    def blocks(self, count: int, eps: float, qk_norm: bool) -> nn.ModuleList:
        return nn.ModuleList(Block(self.width, self.head_width, self.mlp_width, eps, qk_norm) for _ in range(count))


class VggtEncoder(PretrainedEncoder):
    def __init__(self, tensors: TensorFiles) -> None:
        super().__init__(next(filter(None, map(tensors.under, _PREFIXES))))
        try:
            self.sizes = Sizes.of(self.tensors.shapes)
        except KeyError as error:
            raise InputError(f"{tensors.path}: VGGT is missing tensors: {error.args[0]}") from None
        with torch.device("meta"):
            require_match(self.tensors.shapes, shapes_of(Aggregator(self.sizes)), f"{tensors.path}: VGGT")
        self.patch, self.depth, self.width = self.sizes.patch, self.sizes.pairs, 2 * self.sizes.width

    @staticmethod
    def recognises(tensors: TensorFiles) -> bool:
        return any(name.startswith(_PREFIXES) for name in tensors)

    def load(self, placement: Placement, last_layer: int) -> "Aggregator":
        with torch.device("meta"):
            module = Aggregator(replace(self.sizes, pairs=last_layer + 1)).to(placement.dtype)
        fill(module, self.tensors, placement)
        return module.eval().requires_grad_(False)


class FrameStage(nn.Module):
    """DINOv2 with registers."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.patch = sizes.patch
        self.cls_token = nn.Parameter(torch.empty(1, 1, sizes.width))
        self.mask_token = nn.Parameter(torch.empty(1, sizes.width))  # Published, but unused.
        self.register_tokens = nn.Parameter(torch.empty(1, sizes.registers, sizes.width))
        self.pos_embed = nn.Parameter(torch.empty(1, sizes.table_entries, sizes.width))
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, sizes.width, sizes.patch, sizes.patch)})
        self.blocks = sizes.blocks(sizes.dino_blocks, eps=1e-6, qk_norm=False)
        self.norm = LayerNorm(sizes.width, eps=1e-6)

    def forward(self, images: Tensor) -> Tensor:
        """Normalised (frames, 3, H, W) to float32 patch tokens (frames, patches, width)."""
        projection: Any = self.patch_embed["proj"]
        patches = F.conv2d(images, projection.weight.float(), projection.bias.float(), stride=self.patch)
        patches = (patches + self.positions(*patches.shape[2:])).flatten(2).transpose(1, 2)
        leading = torch.cat([self.cls_token.float() + self.pos_embed[:, :1], self.register_tokens], dim=1)
        tokens = torch.cat([leading.expand(len(images), -1, -1), patches], dim=1)
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens[:, leading.shape[1] :])

    def positions(self, rows: int, columns: int) -> Tensor:
        """The square position table, resized to (1, width, rows, columns)."""
        side = round((self.pos_embed.shape[1] - 1) ** 0.5)
        table = self.pos_embed[:, 1:].float().unflatten(1, (side, side)).permute(0, 3, 1, 2)
        return F.interpolate(table, size=(rows, columns), mode="bicubic", antialias=True)


class Aggregator(EncoderModule):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.patch_embed = FrameStage(sizes)
        # Slot 0 marks the first frame, whose camera is the scene's frame of reference; slot 1 all others.
        self.camera_token = nn.Parameter(torch.empty(1, 2, 1, sizes.width))
        self.register_token = nn.Parameter(torch.empty(1, 2, sizes.registers, sizes.width))
        self.frame_blocks = sizes.blocks(sizes.pairs, eps=1e-5, qk_norm=True)
        self.global_blocks = sizes.blocks(sizes.pairs, eps=1e-5, qk_norm=True)

    def forward(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        rows = images.shape[2] // self.sizes.patch
        return {
            layer: tokens[:, 1 + self.sizes.registers :].unflatten(1, (rows, -1))
            for layer, tokens in self.tokens(images, layers).items()
        }

    def tokens(self, images: Tensor, layers: Collection[int]) -> dict[int, Tensor]:
        """(frames, camera + registers + patches, 2 * width) at each of `layers`."""
        rows, columns = (side // self.sizes.patch for side in images.shape[2:])
        leading, width = 1 + self.sizes.registers, self.sizes.width
        tokens = images.new_empty(len(images), leading + rows * columns, width)
        slots = torch.arange(len(images), device=images.device).clamp(max=1)
        tokens[:, :leading] = torch.cat([self.camera_token, self.register_token], dim=2)[0, slots]
        for some, own in zip(*(in_chunks(whole, tokens.shape[1]) for whole in (images, tokens)), strict=True):
            own[:, leading:] = self.patch_embed(imagenet_normalized(some))
        rotary = rotary_tables(rows, columns, leading, self.sizes.head_width, images.device)
        tapped = {}
        for layer in range(max(layers) + 1):
            self.frame_blocks[layer](tokens, rotary)
            if layer in layers:
                tapped[layer] = self.camera_token.new_empty(*tokens.shape[:2], 2 * width)
                tapped[layer][..., :width] = tokens
            self.global_blocks[layer].across_frames(tokens, rotary)  # type: ignore[operator]
            if layer in layers:
                tapped[layer][..., width:] = tokens
        return tapped
