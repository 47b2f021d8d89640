"""16-bit weights on CPUs that have no 16-bit arithmetic."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.devices import Placement

_BLOCK_ELEMENTS = 2**21  # A widened block of the weight stays in the processor's cache.
_FEWEST_ROWS = 4  # Below this the time goes into reading the weight, and widening only adds to it.


class WidenedLinear(nn.Linear):
    """Stores 16-bit weights and multiplies in float32, which is also how the 16-bit kernels accumulate."""

    def forward(self, input: Tensor) -> Tensor:
        if input.numel() < _FEWEST_ROWS * self.in_features or self.weight.dtype == torch.float32:
            return super().forward(input)
        wide = input.float()
        rows = max(1, _BLOCK_ELEMENTS // self.in_features)
        weights = self.weight.split(rows)
        biases = [None] * len(weights) if self.bias is None else self.bias.float().split(rows)
        blocks = [
            F.linear(wide, weight.float(), bias).to(input.dtype) for weight, bias in zip(weights, biases, strict=True)
        ]
        return torch.cat(blocks, dim=-1)


def is_emulated(placement: Placement) -> bool:
    """Whether torch would multiply in this dtype without hardware support, many times slower than float32."""
    if placement.device.type != "cpu" or placement.dtype == torch.float32:
        return False
    if placement.dtype == torch.float16:
        return not torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def widen_where_emulated(module: nn.Module, placement: Placement) -> None:
    if is_emulated(placement):
        for layer in module.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = WidenedLinear
