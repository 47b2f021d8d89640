"""What training changed in a backbone: whole tensors, and low-rank updates of others.

A weight `x.weight` is its stored tensor if there is one, else the base model's, plus
`x.lora_b @ x.lora_a` if those are stored.
"""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor, nn

from geovlm.runtime.tensors import refuse_faults

LORA_A, LORA_B = ".lora_a", ".lora_b"


@torch.no_grad()
def apply_changes(network: nn.Module, stored: Mapping[str, Tensor], names: Collection[str]) -> None:
    parameters = dict(network.named_parameters())

    def write(name: str, target: str, value: Tensor, add: bool) -> None:
        if (parameter := parameters.get(target)) is None or parameter.shape != value.shape:
            refuse_faults("the checkpoint does not fit its backbone", set(), {name}, set())
        else:
            value = value.to(parameter.device)
            parameter.copy_(parameter + value if add else value)

    for name in names:
        if not name.endswith((LORA_A, LORA_B)):
            write(name, name, stored[name], add=False)
    for name in names:
        if name.endswith(LORA_A):
            module = name.removesuffix(LORA_A)
            write(name, f"{module}.weight", stored[module + LORA_B].float() @ stored[name].float(), add=True)
