"""VGGT's camera head, which estimates each frame's pose and field of view."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from geovlm.encoders.vggt import VggtEncoder
from geovlm.encoders.vggt_block import Block, LayerNorm, Mlp
from geovlm.errors import InputError
from geovlm.runtime.devices import Placement
from geovlm.runtime.tensors import TensorFiles, fill, require_match, shapes_of

_HEADS, _BLOCKS, _ROUNDS = 16, 4, 4
_POSE = 9  # Translation, a quaternion (xyzw), then the vertical and horizontal fields of view.


class CameraHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.token_norm, self.trunk_norm = LayerNorm(width), LayerNorm(width)
        self.empty_pose_tokens = nn.Parameter(torch.empty(1, 1, _POSE))
        self.embed_pose = nn.Linear(_POSE, width)
        self.poseLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 3 * width))
        self.trunk = nn.Sequential(*(Block(width, width // _HEADS, 4 * width, 1e-5, False) for _ in range(_BLOCKS)))
        self.pose_branch = Mlp(width, width // 2, _POSE)

    def forward(self, camera_tokens: Tensor) -> Tensor:
        """(frames, width) to (frames, 9), refined over several rounds with the same weights."""
        tokens = self.token_norm(camera_tokens)[None]
        normed = F.layer_norm(tokens, tokens.shape[-1:], eps=1e-6)
        estimate = None
        for _ in range(_ROUNDS):
            embedded = self.embed_pose(self.empty_pose_tokens if estimate is None else estimate)
            shift, scale, gate = self.poseLN_modulation(embedded).chunk(3, dim=-1)
            step = self.pose_branch(self.trunk_norm(self.trunk(tokens + gate * (normed * (1 + scale) + shift))))
            estimate = step if estimate is None else estimate + step
        assert estimate is not None
        return torch.cat([estimate[0, :, :7], estimate[0, :, 7:].relu()], dim=1)


@torch.no_grad()
def estimate_cameras(tensors: TensorFiles, images: Tensor, placement: Placement) -> Tensor:
    """(frames, 9) for one scene's (frames, 3, H, W) RGB in [0, 1]."""
    weights = tensors.under("camera_head.")
    if not weights or not VggtEncoder.recognises(tensors):
        raise InputError(f"{tensors.path}: it has no VGGT camera head; facebook/VGGT-1B has one")
    encoder = VggtEncoder(tensors)
    with torch.device("meta"):
        head = CameraHead(encoder.width)
    require_match(weights.shapes, shapes_of(head), f"{tensors.path}: camera head")
    last = encoder.depth - 1
    tokens = encoder.load(placement, last).tokens(images.to(placement.device), [last])[last][:, 0]
    fill(head, weights, Placement(placement.device, torch.float32))
    return head(tokens).cpu()
