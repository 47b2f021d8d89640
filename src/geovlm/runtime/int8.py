"""The lossy mode: linear layers in 8-bit integers, on oneDNN's kernels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.runtime.frozen import GeluLinear, linear_layers

_LARGEST, _ZERO = 127, 128
_FEWEST_WEIGHTS = 2**18  # Smaller layers gain nothing.


def has_int8_arithmetic(device: torch.device) -> bool:
    """Without VNNI, the kernels' sums of products saturate."""
    return device.type == "cpu" and torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available()


class Int8Linear(nn.Module):
    """Weights have a scale for each output, and inputs one for each token, found as they come."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        weight = layer.weight.detach().float()
        self._scales = _scales(weight)[:, 0]
        self._packed = torch.ops.onednn.qlinear_prepack(weight.div(self._scales[:, None]).round_().to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self.bias, self._gelu = layer.bias, isinstance(layer, GeluLinear)

    def forward(self, input: Tensor) -> Tensor:
        rows = input.reshape(-1, input.shape[-1])
        if not len(rows):
            return input.new_empty(*input.shape[:-1], len(self._scales))
        steps = _scales(rows)
        whole = torch.addcdiv(rows.new_full((), _ZERO), rows, steps).round_().clamp_(max=255).to(torch.uint8)
        output = torch.ops.onednn.qlinear_pointwise(
            whole, 1.0, _ZERO, self._packed, self._scales, self._zeros, None, 1.0, 0, input.dtype, "none", [], ""
        )
        output = output.mul_(steps) if self.bias is None else torch.addcmul(self.bias, output, steps, out=output)
        output = F.gelu(output) if self._gelu else output  # Within 0.0005 of the tanh form, and far faster.
        return output.view(*input.shape[:-1], -1)


def _scales(rows: Tensor) -> Tensor:
    """(rows, 1): the step that brings each row within a byte."""
    largest = torch.maximum(rows.amax(dim=1, keepdim=True), -rows.amin(dim=1, keepdim=True))
    return (largest / _LARGEST).clamp(min=1e-12)


def quantize(module: nn.Module, but: nn.Module | None = None) -> None:
    """Replace the large linear layers inside a module. Their 16-bit weights are freed."""
    for parent, name, layer in linear_layers(module, but):
        if layer.weight.numel() >= _FEWEST_WEIGHTS:
            setattr(parent, name, Int8Linear(layer))
