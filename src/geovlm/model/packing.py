"""Laying prefixes and branches out as one flat sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from geovlm.backbones import Sight
from geovlm.backbones.attention import KeyValues, Span
from geovlm.backbones.branches import SHARED, in_blocks
from geovlm.fusion import Geometry
from geovlm.model.network import Pack
from geovlm.model.prompt import Prompt
from geovlm.runtime.devices import Placement


class Features(Protocol):
    """A scene's frozen features. Each is asked for only if a prompt needs it."""

    @property
    def sight(self) -> Sight: ...

    @property
    def geometry(self) -> dict[int, Tensor]: ...


@dataclass(frozen=True)
class Run:
    """Consecutive tokens of one branch."""

    branch: int
    ids: np.ndarray  # (tokens,)
    positions: np.ndarray  # (3, tokens)
    adapted: bool
    guessed: int = 0  # How many of the last tokens are only guesses.

    @classmethod
    def of(cls, branch: int, prompt: Prompt) -> "Run":
        return cls(branch, prompt.ids[prompt.shared :], prompt.positions[:, prompt.shared :], prompt.adapted)


class Packer:
    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        self.length = 0
        self._ids: list[np.ndarray] = []
        self._positions: list[np.ndarray] = []
        self._adapted: list[bool] = []
        self._spans: list[Span] = []
        self._sights: list[Sight] = []
        self._image_at: list[np.ndarray] = []
        self._geometries: list[dict[int, Tensor]] = []
        self._geometry_at: list[np.ndarray] = []

    def add_prefix(self, prompt: Prompt, features: Features, cache: KeyValues | None = None) -> slice:
        """Add a prompt's prefix, apart from what `cache` holds already: nothing, or all of its frames."""
        held = len(cache) if cache else 0
        offset = self.length - held
        if len(prompt.image_at) and not held:
            self._sights.append(features.sight)
            self._image_at.append(prompt.image_at + offset)
        if prompt.uses_geometry:
            self._geometries.append(features.geometry)
            self._geometry_at.append(prompt.geometry_at + offset)
        place = self._append(
            prompt.ids[held : prompt.shared], prompt.positions[:, held : prompt.shared], prompt.adapted
        )
        if cache is not None:
            cache.owners = np.full(prompt.shared, SHARED)
        if prompt.shared > held:
            self._spans.append(Span(prompt.shared - held, cache=cache))
        return place

    def add_branches(self, runs: Sequence[Run], prefix: KeyValues | slice) -> list[slice]:
        """Add runs that grow from a cached prefix, or from the one that was just added."""
        places = [self._append(run.ids, run.positions, run.adapted) for run in runs]
        new = np.repeat([run.branch for run in runs], [len(run.ids) for run in runs])
        if isinstance(prefix, KeyValues):
            prefix.owners = np.append(prefix.owners, new)
            self._spans.append(Span(len(new), in_blocks(prefix.owners, len(new), self.placement), prefix))
        else:
            blocks = in_blocks(np.append(np.full(prefix.stop - prefix.start, SHARED), new), len(new), self.placement)
            self._spans.append(Span(len(new), blocks, continues=prefix.stop > prefix.start))
        return places

    def finish(self) -> Pack:
        sight = geometry = None
        if self._sights:
            levels = zip(*(sight.levels for sight in self._sights), strict=True)
            sight = Sight(self._join([sight.patches for sight in self._sights]), tuple(map(self._join, levels)))
        if self._geometries:
            features = {layer: self._join([own[layer] for own in self._geometries]) for layer in self._geometries[0]}
            geometry = Geometry(features, self._tensor(np.concatenate(self._geometry_at)))
        return Pack(
            ids=self._tensor(np.concatenate(self._ids)),
            positions=self._tensor(np.hstack(self._positions)),
            spans=self._spans,
            sight=sight,
            image_at=self._tensor(np.concatenate(self._image_at or [np.empty(0)])),
            geometry=geometry,
            adapted=self._tensor(np.array(self._adapted))[:, None] > 0 if any(self._adapted) else None,
        )

    def _append(self, ids: np.ndarray, positions: np.ndarray, adapted: bool) -> slice:
        self._adapted += [adapted] * len(ids)
        self._ids.append(ids)
        self._positions.append(positions)
        self.length += len(ids)
        return slice(self.length - len(ids), self.length)

    def _tensor(self, values: np.ndarray) -> Tensor:
        return torch.as_tensor(values, dtype=torch.long, device=self.placement.device)

    def _join(self, tensors: Sequence[Tensor]) -> Tensor:
        return (tensors[0] if len(tensors) == 1 else torch.cat(list(tensors))).to(self.placement.device)
