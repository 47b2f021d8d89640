"""Features of the solids in a scene, and of the room around them."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from geovlm.boxes import Box
from geovlm.encoders.measured.points import SAMPLES, logarithm, surface_normals, waves

_SOLID_WIDTH, _ROOM_WIDTH = 72, 8
_FRAME_CYCLE = 8


def thing_features(maps: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each sample's solid (frames, H, W), the solids' features (frames, solids, 72), and the room's (frames, 8).

    Solid 0 is none, and its features are zero.
    """
    from geovlm.encoders.measured.solids import find_solids  # scipy is slow to import, and nothing else needs it.

    own, first = maps.movedim(1, -1).split(3, dim=-1)
    known, normals = own[..., 2] > 0, surface_normals(first)
    owners, rooms = torch.zeros(known.shape, dtype=torch.long), torch.zeros(len(maps), _ROOM_WIDTH)
    seen: list[Tensor] = [torch.zeros(1, _SOLID_WIDTH)] * len(maps)
    # Without poses, each frame is a room of its own.
    for frames in torch.arange(len(maps)).split(1 if own.equal(first) else len(maps)):
        inside = known & torch.isin(torch.arange(len(maps)), frames)[:, None, None]
        if not inside.any():
            continue
        solids = find_solids(first[inside].numpy(), normals[inside].numpy())
        owners[inside] = torch.from_numpy(solids.owners + 1)
        sides = logarithm(torch.from_numpy(solids.whole.size).float())
        area = sides[:2].sum(dim=0, keepdim=True)
        rooms[frames] = torch.cat([area - 3, sides[2:] - 1, waves(area, (0.7, 1.5, 4))])

        frames = frames[known[frames].flatten(1).any(dim=1)]
        poses = np.stack([_rigid_motion(first[frame][known[frame]], own[frame][known[frame]]) for frame in frames])
        samples = torch.stack([owners[frame].flatten().bincount(minlength=len(solids.boxes) + 1) for frame in frames])
        for frame, features in zip(frames, _box_features(solids.boxes, frames, poses, samples[:, 1:]), strict=True):
            seen[frame] = torch.cat([seen[frame], features])
    return owners, torch.nn.utils.rnn.pad_sequence(seen, batch_first=True), rooms


def _rigid_motion(before: Tensor, after: Tensor) -> np.ndarray:
    """The (4, 4) transform that moved points (n, 3)."""
    left, _, right = torch.linalg.svd((after - after.mean(dim=0)).T @ (before - before.mean(dim=0)))
    left[:, 2] *= torch.linalg.det(left @ right).sign()
    pose = torch.eye(4)
    pose[:3, :3] = left @ right
    pose[:3, 3] = after.mean(dim=0) - left @ right @ before.mean(dim=0)
    return pose.numpy()


def _box_features(boxes: list[Box], frames: Tensor, poses: np.ndarray, samples: Tensor) -> Tensor:
    """(frames, boxes, 72) for boxes in the first camera, which `poses` move to those of `frames`.

    `samples` (frames, boxes) counts what each frame shows of each. All frames tell of a box as the one that shows
    the most of it sees it, so that attention may mix them. Only its distance is from each frame's own camera.
    """
    best = samples.argmax(dim=0)
    clearest, earliest = frames[best], frames[(samples > 0).int().argmax(dim=0)]
    numbers = [
        [*box.transformed(poses[number]).least_turned().to_numbers(), *box.center]
        for box, number in zip(boxes, best.tolist(), strict=True)
    ]
    centre, size, angles, first = torch.tensor(numbers, dtype=torch.float32).view(-1, 12).split(3, dim=1)
    longest = size.amax(dim=1, keepdim=True)
    plain = [torch.ones_like(longest), centre / 2, centre[:, :1].mul(8).tanh(), logarithm(size), logarithm(longest)]
    when = [2 * torch.eye(_FRAME_CYCLE)[clearest % _FRAME_CYCLE], torch.stack([clearest, earliest], dim=1).log1p()]
    waved = [waves(centre, (1, 2.5, 6)), waves(size, (1, 3)), waves(longest, (1, 3)), waves(first, (6,))]
    common = torch.cat([*plain, 3 * angles, first / 2, *when, *waved], dim=1)

    moves = torch.from_numpy(poses)
    distance = (first @ moves[:, :3, :3].mT + moves[:, None, :3, 3]).norm(dim=2, keepdim=True)
    return torch.cat([common.expand(len(frames), -1, -1), logarithm(distance), waves(distance, (1, 2.5, 6))], dim=2)


def foremost(owners: Tensor, patches: int) -> Tensor:
    """(frames, rows, columns): one solid for each block of `patches` a side. Small solids count for more."""
    side, (height, width) = patches * SAMPLES, owners.shape[1:]
    blocks = F.pad(owners, (0, -width % side, 0, -height % side)).unfold(1, side, side).unfold(2, side, side).flatten(3)
    counts = torch.zeros(*blocks.shape[:3], int(owners.max()) + 1).scatter_add_(3, blocks, torch.ones(blocks.shape))
    claims = counts / counts.sum(dim=(1, 2), keepdim=True).clamp(min=1).sqrt()
    claims[..., 0] = 1e-6
    chosen = claims.argmax(dim=3).repeat_interleave(patches, dim=1).repeat_interleave(patches, dim=2)
    return chosen[:, : height // SAMPLES, : width // SAMPLES]
