"""What a CPU can do faster with layers that will not learn: fuse their activations, and lay out their weights."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn
from transformers.activations import GELUTanh

from geovlm.runtime.devices import Placement
from geovlm.runtime.linear import HAS_ONEDNN, CpuLinear, has_bfloat16_arithmetic, is_emulated

_FEWEST_WEIGHTS = 2**16  # Smaller layers gain nothing from a layout.
_USUAL_ROWS = 256


class FrozenLinear(nn.Linear):
    activation: tuple[str, list[float], str] = "none", [], ""  # As oneDNN names it.

    def forward(self, input: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(input.to(self.weight.dtype), self.weight, self.bias, *self.activation)


class GeluLinear(FrozenLinear):
    """With the tanh GELU that follows it. On its own, that takes over half as long as a bfloat16 layer."""

    activation = "gelu", [], "tanh"


class AppliedGelu(GELUTanh):
    def forward(self, input: Tensor) -> Tensor:
        return input


def fuse_gelus(module: nn.Module, placement: Placement) -> None:
    """Move the activation of each two-layer MLP into its first layer."""
    if placement.device.type != "cpu" or not HAS_ONEDNN or is_emulated(placement):
        return
    for mlp in module.modules():
        layers = [child for child in mlp.children() if isinstance(child, nn.Linear)]
        others = [child for child in mlp.children() if child not in layers]
        if len(layers) == 2 and [type(child) for child in others] == [GELUTanh]:
            layers[0].__class__, others[0].__class__ = GeluLinear, AppliedGelu


def linear_layers(module: nn.Module, but: nn.Module | None = None) -> Iterator[tuple[nn.Module, str, nn.Linear]]:
    """Each with its parent, and its name there."""
    for name, child in list(module.named_children()):
        if isinstance(child, nn.Linear):
            yield module, name, child
        elif child is not but:
            yield from linear_layers(child, but)


def lay_out(module: nn.Module, but: nn.Module | None = None) -> None:
    """Keep weights in the order in which oneDNN reads them, which it would otherwise make at every call."""
    for _, _, layer in linear_layers(module, but):
        lay_out_layer(layer)


def lay_out_layer(layer: nn.Linear) -> None:
    weight = layer.weight
    supported = {torch.float32: HAS_ONEDNN, torch.bfloat16: has_bfloat16_arithmetic()}.get(weight.dtype)
    if weight.is_cpu and supported and weight.numel() >= _FEWEST_WEIGHTS and not weight.is_mkldnn:
        layer.weight = nn.Parameter(torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS), False)
        if not isinstance(layer, FrozenLinear):
            layer.__class__ = FrozenLinear


def thaw(module: nn.Module) -> None:
    """Undo `lay_out`."""
    for _, _, layer in linear_layers(module):
        if layer.weight.is_mkldnn:
            layer.weight = nn.Parameter(layer.weight.to_dense(), False)
        if type(layer) is FrozenLinear:
            layer.__class__ = CpuLinear if layer.weight.dtype == torch.float32 else nn.Linear  # type: ignore[assignment]
