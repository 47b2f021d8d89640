"""Linear layers for the cases in which torch's own are slow on a CPU."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.devices import Placement

_BLOCK_ELEMENTS = 2**21  # A widened block of the weight stays in the processor's cache.
_FEWEST_WIDENED_ROWS = 4  # Below this the time goes into reading the weight, and widening only adds to it.
_FEW_ROWS = range(2, 25)


class CpuLinear(nn.Linear):
    """Multiplies in float32. 16-bit weights are widened block by block, as the 16-bit kernels accumulate anyway."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dtype == torch.float32:
            return _linear(input, self.weight, self.bias)
        if input.numel() < _FEWEST_WIDENED_ROWS * self.in_features:
            return super().forward(input)
        wide = input.float()
        rows = max(1, _BLOCK_ELEMENTS // self.in_features)
        weights = self.weight.split(rows)
        biases = [None] * len(weights) if self.bias is None else self.bias.float().split(rows)
        blocks = [
            _linear(wide, weight.float(), bias).to(input.dtype) for weight, bias in zip(weights, biases, strict=True)
        ]
        return torch.cat(blocks, dim=-1)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """For a few rows, as in batched decoding, BLAS is up to twice as fast with the weight on the left."""
    if math.prod(input.shape[:-1]) not in _FEW_ROWS:
        return F.linear(input, weight, bias)
    output = (weight @ input.reshape(-1, input.shape[-1]).T).T.contiguous().view(*input.shape[:-1], -1)
    return output if bias is None else output + bias


def is_emulated(placement: Placement) -> bool:
    """Whether torch would multiply in this dtype without hardware support, many times slower than float32."""
    if placement.device.type != "cpu" or placement.dtype == torch.float32:
        return False
    if placement.dtype == torch.float16:
        return not torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def adapt_linears(module: nn.Module, placement: Placement) -> None:
    """Leaves alone whatever has hardware of its own: accelerators, and CPUs with 16-bit arithmetic."""
    if is_emulated(placement) or (placement.device.type == "cpu" and placement.dtype == torch.float32):
        for layer in module.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = CpuLinear
