"""Qwen3-VL and Qwen2.5-VL. Frames go in as separate images."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers.vision_utils import get_vision_window_index

from geovlm.backbones.base import Backbone, Parts, Sight
from geovlm.runtime.hub import Source


class Qwen(Backbone):
    grid_positions = True

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.merge = self.config.vision_config.spatial_merge_size

    def parts(self, stock: Any) -> Parts:
        return Parts(stock.model.visual, stock.model.visual.merger, stock.model.language_model, stock.lm_head)

    def connect(self, connector: nn.Module, patches: Tensor) -> Tensor:
        return connector(patches.flatten(0, 1))

    def _run_tower(self, tower: Any, images: Tensor) -> tuple[Any, Tensor]:
        """The tower's output, and each frame's grid of patches (frames, 3)."""
        frames, _, height, width = images.shape
        merge, patch = self.merge, self.patch
        rows, columns = height // patch, width // patch
        cells = self.normalized(images).view(frames, 3, rows // merge, merge, patch, columns // merge, merge, patch)
        # The tower is made for video: a still image fills each of a patch's time steps.
        cells = cells.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3, 1, patch * patch)
        pixels = cells.expand(-1, -1, self.config.vision_config.temporal_patch_size, -1).flatten(1)
        grids = torch.tensor([[1, rows, columns]] * frames, device=images.device)
        return tower(pixels, grid_thw=grids), grids


class Qwen3VL(Qwen):
    architecture = "Qwen3VLForConditionalGeneration"
    tokens_per_frame = 192  # 512 x 384

    def see(self, tower: Any, images: Tensor) -> Sight:
        output, _ = self._run_tower(tower, images)
        return Sight(output.last_hidden_state.unflatten(0, (-1, self.merge**2)), tuple(output.deepstack_features))


class Qwen25VL(Qwen):
    architecture = "Qwen2_5_VLForConditionalGeneration"
    tokens_per_frame = 252  # 504 x 392

    def see(self, tower: Any, images: Tensor) -> Sight:
        output, grids = self._run_tower(tower, images)
        window_order, _ = get_vision_window_index(
            grids, spatial_merge_size=self.merge, window_size=tower.window_size, patch_size=self.patch
        )
        return Sight(output.last_hidden_state.unflatten(0, (-1, self.merge**2))[window_order.argsort()])
