"""The update of the trained weights, and the state that it keeps for each."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from geovlm.model.network import OWN_PREFIXES
from geovlm.training.recipe import Recipe

_ADAM_STATE, _MUON_STATE = ("exp_avg", "exp_avg_sq"), ("momentum_buffer",)


class Optimizer:
    """AdamW, apart from the matrices that a recipe gives to Muon."""

    def __init__(self, trained: Mapping[str, Tensor], recipe: Recipe) -> None:
        by_muon = {name: weight for name, weight in trained.items() if recipe.muon_rate and _suits_muon(name, weight)}
        by_adam = {name: weight for name, weight in trained.items() if name not in by_muon}
        self._trained, self._by_muon = trained, set(by_muon)
        self._parts: list[torch.optim.Optimizer] = [torch.optim.AdamW(_groups(by_adam, recipe), fused=True)]
        if by_muon:
            group = {"params": list(by_muon.values()), "peak": recipe.muon_rate, "weight_decay": recipe.weight_decay}
            self._parts.append(torch.optim.Muon([group], momentum=0.9))

    def step(self, share_of_peak: float) -> None:
        for part in self._parts:
            for group in part.param_groups:
                group["lr"] = group["peak"] * share_of_peak
            part.step()
            part.zero_grad()

    def kinds_of_state(self, name: str) -> tuple[str, ...]:
        return _MUON_STATE if name in self._by_muon else _ADAM_STATE

    def state(self, name: str) -> dict[str, Tensor]:
        return self._parts[name in self._by_muon].state[self._trained[name]]


def _suits_muon(name: str, weight: Tensor) -> bool:
    return name.startswith(OWN_PREFIXES) and name.endswith(".weight") and weight.ndim == 2 and min(weight.shape) > 1


def _groups(trained: Mapping[str, Tensor], recipe: Recipe) -> list[dict[str, Any]]:
    groups = dict[tuple[float, float], list[Tensor]]()
    for name, weight in trained.items():
        rate = recipe.rate if name.startswith(("decoder.", "head.")) else recipe.fusion_rate
        rate = recipe.gate_rate if name == "fusion.alphas" else rate
        groups.setdefault((rate, recipe.weight_decay if weight.ndim > 1 else 0), []).append(weight)
    return [{"params": some, "peak": rate, "weight_decay": decay} for (rate, decay), some in groups.items()]
