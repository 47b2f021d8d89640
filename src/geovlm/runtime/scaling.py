"""Changes that are relative to the size of what they change, which differs a hundredfold between layers."""

import torch
from torch import Tensor


def root_mean_square(states: Tensor) -> Tensor:
    """(..., width) to (..., 1). No gradient passes through it."""
    return torch.linalg.vector_norm(states.detach(), dim=-1, keepdim=True).clamp(min=1e-6) / states.shape[-1] ** 0.5


def changed(states: Tensor, change: Tensor) -> Tensor:
    return states.addcmul(change, root_mean_square(states))
