"""The lossy mode: linear layers in 8-bit integers, on oneDNN's kernels."""

import math
from functools import reduce

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.frozen import GeluLinear, linear_layers

_LARGEST = 126  # One short of a byte's range, which a step that was rounded down could overflow.
_ZERO = 128
_FEWEST_WEIGHTS = 2**18  # Smaller layers gain nothing.
_HADAMARD = reduce(torch.kron, [torch.tensor([[1, 1], [1, -1]], dtype=torch.int8)] * 6)  # (64, 64)


def has_int8_arithmetic(device: torch.device) -> bool:
    """Without VNNI, the kernels' sums of products saturate."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Module):
    """Weights have a scale for each output, and inputs one for each token, found as they come.

    A few huge channels would leave a token's others hardly any steps. Where there are such `outliers`, inputs and
    weights are rotated alike, which spreads them out and keeps the product.
    """

    def __init__(self, layer: nn.Linear, outliers: bool) -> None:
        super().__init__()
        self._block = math.gcd(layer.in_features, len(_HADAMARD)) if outliers else 1
        whole, steps = _in_steps(_rotated(layer.weight.detach(), self._block))
        self._packed, self._scales = torch.ops.onednn.qlinear_prepack(whole, None), steps[:, 0].float() / self._block
        self._zeros = torch.zeros(len(whole), dtype=torch.long)
        self.bias, self._gelu = layer.bias, isinstance(layer, GeluLinear)

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, input.shape[-1])
        if not len(rows):
            return input.new_empty(*input.shape[:-1], len(self._scales))
        whole, steps = _in_steps(_rotated(rows, self._block))
        whole = whole.view(torch.uint8).bitwise_xor_(_ZERO)  # For signed inputs, oneDNN has only a very slow kernel.
        output = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, self._packed, self._scales, self._zeros, None, 1.0, 0, input.dtype, "none", [], ""
        )
        output = output.mul_(steps) if self.bias is None else torch.addcmul(self.bias, output, steps, out=output)
        output = F.gelu(output) if self._gelu else output  # Within 0.0005 of the tanh form, and far faster.
        return output.view(*input.shape[:-1], -1)


def _rotated(rows: Tensor, block: int) -> Tensor:
    """Each block of channels is mixed evenly, and grows by the root of its size."""
    if block == 1:
        return rows
    return (rows.reshape(-1, block) @ _HADAMARD[:block, :block].to(rows.dtype)).view(rows.shape)


def _in_steps(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each row as bytes, and the size of their step (rows, 1)."""
    # Positive floats are ordered as their bits are, and integers compare several times faster.
    largest = rows.bfloat16().abs().view(torch.int16).amax(dim=1, keepdim=True).view(torch.bfloat16)
    steps = (largest / _LARGEST).clamp(min=1e-12)
    return (rows / steps).round_().to(torch.int8), steps


def quantize(module: nn.Module, but: nn.Module | None = None, outliers: bool = False) -> None:
    """Replace the large linear layers inside a module. Their 16-bit weights are freed."""
    for parent, name, layer in linear_layers(module, but):
        if layer.weight.numel() >= _FEWEST_WEIGHTS:
            setattr(parent, name, Int8Linear(layer, outliers))
