"""Linear layers for the cases in which torch's own are slow."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.devices import Placement

_BLOCK_ELEMENTS = 2**21  # A widened block of the weight stays in the processor's cache.
_FEWEST_WIDENED_ROWS = 4  # Below this the time goes into reading the weight, and widening only adds to it.
_FEWEST_ONEDNN_WEIGHTS = 2**16
_FEWEST_ONEDNN_PRODUCTS = 2**22
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def has_bfloat16_arithmetic() -> bool:
    return HAS_ONEDNN and torch.cpu._is_avx512_bf16_supported()


@cache
def onednn_outruns_mkl() -> bool:
    """torch multiplies with MKL, which leaves AVX-512 unused on AMD's processors: those with bfloat16 and no AMX."""
    return has_bfloat16_arithmetic() and not torch.cpu._is_amx_tile_supported()


class CpuLinear(nn.Linear):
    """Multiplies in float32. 16-bit weights are widened block by block, as the 16-bit kernels accumulate anyway."""

    def forward(self, input: Tensor) -> Tensor:
        if self.weight.dtype == torch.float32:
            return linear(input, self.weight, self.bias)
        if input.numel() < _FEWEST_WIDENED_ROWS * self.in_features:
            return super().forward(input)
        wide = input.float()
        rows = max(1, _BLOCK_ELEMENTS // self.in_features)
        weights = self.weight.split(rows)
        biases = [None] * len(weights) if self.bias is None else self.bias.float().split(rows)
        blocks = [
            linear(wide, weight.float(), bias).to(input.dtype) for weight, bias in zip(weights, biases, strict=True)
        ]
        return torch.cat(blocks, dim=-1)


class PatchLinear(nn.Conv3d):
    """Qwen's towers convolve inputs of one kernel's size each. As a linear layer that is far faster."""

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2:] != self.kernel_size:
            return super().forward(input)
        output = F.linear(input.flatten(1), self.weight.flatten(1), self.bias)
        return output[..., None, None, None]


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for float32 on a CPU."""
    small = weight.numel() < _FEWEST_ONEDNN_WEIGHTS and input.numel() * len(weight) < _FEWEST_ONEDNN_PRODUCTS
    pays = onednn_outruns_mkl() if torch.is_grad_enabled() else HAS_ONEDNN  # On few rows, it does everywhere.
    if not pays or small or not input.numel() or torch.is_autocast_enabled("cpu"):
        return F.linear(input, weight, bias)
    multiply = _OneDnnLinear.apply if torch.is_grad_enabled() else _onednn
    return multiply(input.reshape(-1, input.shape[-1]), weight, bias).view(*input.shape[:-1], -1)


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(input if weight.requires_grad else None, weight)
        return _onednn(input, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (input, weight), needed = context.saved_tensors, context.needs_input_grad
        return (
            _onednn(gradient, weight.T) if needed[0] else None,
            _onednn(gradient.T, input.T) if needed[1] else None,
            gradient.sum(dim=0) if needed[2] else None,
        )


def _onednn(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(input, weight, bias, "none", [], "")


def is_emulated(placement: Placement) -> bool:
    """Whether torch would multiply in this dtype without hardware support, many times slower than float32."""
    if placement.device.type != "cpu" or placement.dtype == torch.float32:
        return False
    if placement.dtype == torch.float16:
        return not torch.ops.mkldnn._is_mkldnn_fp16_supported()
    return not torch.ops.mkldnn._is_mkldnn_bf16_supported()


def adapt_linears(module: nn.Module, placement: Placement) -> None:
    """Linear layers are left alone on hardware of their own: accelerators, and CPUs with 16-bit arithmetic."""
    slow = is_emulated(placement) or (placement.device.type == "cpu" and placement.dtype == torch.float32)
    for layer in module.modules():
        if type(layer) is nn.Linear and slow:
            layer.__class__ = CpuLinear
        elif type(layer) is nn.Conv3d and not any(layer.padding) and not is_emulated(placement):
            layer.__class__ = PatchLinear
