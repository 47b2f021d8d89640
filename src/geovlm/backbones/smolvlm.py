"""SmolVLM, without tiling: each frame is stretched to the tower's square."""

from typing import Any

import torch
from torch import Tensor, nn

from geovlm.backbones.base import Backbone, Parts, Sight
from geovlm.runtime.hub import Source


class SmolVLM(Backbone):
    architecture = "SmolVLMForConditionalGeneration"
    grid_positions = False
    square_frames = True
    token_scale = 5.0

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.merge = self.config.scale_factor
        self.tokens_per_frame = (self.config.vision_config.image_size // self.patch // self.merge) ** 2
        self._around, self._whole = self.tokenizer.convert_tokens_to_ids(["<fake_token_around_image>", "<global-img>"])

    def image_tokens(self, count: int) -> list[int]:
        return [self._around, self._whole, *super().image_tokens(count), self._around]

    def parts(self, stock: Any) -> Parts:
        return Parts(stock.model.vision_model, stock.model.connector, stock.model.text_model, stock.lm_head)

    def see(self, tower: Any, images: Tensor) -> Sight:
        # The tower keeps its input's layout. With channels first, every norm would have to transpose the tokens.
        pixels = self.normalized(images).to(tower.dtype, memory_format=torch.channels_last)
        patches = tower(pixels).last_hidden_state
        side = images.shape[2] // self.patch // self.merge
        blocks = patches.view(len(images), side, self.merge, side, self.merge, -1).transpose(2, 3)
        return Sight(blocks.reshape(-1, self.merge**2, patches.shape[-1]))

    def connect(self, connector: nn.Module, patches: Tensor) -> Tensor:
        # To the connector each block is an image of its own, which its pixel shuffle makes one token of.
        return connector(patches)[:, 0]
