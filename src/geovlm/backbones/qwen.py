"""Qwen3-VL and Qwen2.5-VL. Frames go in as separate images."""

from collections import Counter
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

    def _inputs(self, tower: Any, images: Tensor) -> dict[str, Any]:
        """The tower's arguments, for attention over each whole frame."""
        frames, _, height, width = images.shape
        merge, patch = self.merge, self.patch
        rows, columns = height // patch, width // patch
        cells = self.normalized(images).view(frames, 3, rows // merge, merge, patch, columns // merge, merge, patch)
        # The tower is made for video: a still image fills each of a patch's time steps.
        cells = cells.permute(0, 2, 5, 3, 6, 1, 4, 7).reshape(-1, 3, 1, patch * patch)
        return {
            "hidden_states": cells.expand(-1, -1, self.config.vision_config.temporal_patch_size, -1).flatten(1),
            "grid_thw": torch.tensor([[1, rows, columns]] * frames, device=images.device),
            # Given the true bounds, each layer would wait for the device and then attend one window at a time.
            "cu_seqlens": torch.tensor([0, len(cells)]),
            "windows": {block.attn: {rows * columns: 1} for block in tower.blocks},
        }


class Qwen3VL(Qwen):
    architecture = "Qwen3VLForConditionalGeneration"
    tokens_per_frame = 192  # 512 x 384

    def see(self, tower: Any, images: Tensor) -> Sight:
        output = tower(**self._inputs(tower, images))
        return Sight(output.last_hidden_state.unflatten(0, (-1, self.merge**2)), tuple(output.deepstack_features))


class Qwen25VL(Qwen):
    architecture = "Qwen2_5_VLForConditionalGeneration"
    tokens_per_frame = 252  # 504 x 392

    def see(self, tower: Any, images: Tensor) -> Sight:
        inputs = self._inputs(tower, images)
        grid = torch.tensor([[1, *(side // self.patch for side in images.shape[2:])]])
        order, bounds = get_vision_window_index(grid, self.merge, tower.window_size, self.patch)
        lengths = bounds.diff()
        windows = sorted(order.split((lengths // self.merge**2).tolist()), key=len)
        order = (torch.cat(windows) + len(order) * torch.arange(len(images))[:, None]).flatten().to(images.device)
        for number, block in enumerate(tower.blocks):
            if number not in tower.fullatt_block_indexes:
                inputs["windows"][block.attn] = Counter(sorted(lengths.tolist()))
        output = tower(**inputs, window_index=order, cu_window_seqlens=inputs["cu_seqlens"])
        return Sight(output.last_hidden_state.unflatten(0, (-1, self.merge**2))[order.argsort()])
