"""Frozen features, kept for later epochs: a few in memory, and on request on disk."""

import hashlib
import logging
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from geovlm.backbones import Sight
from geovlm.errors import InputError, blame
from geovlm.files import PARTIAL_SUFFIX, staged
from geovlm.inference.encoded import EncodedScene
from geovlm.media import Frame
from geovlm.model.assembly import Assembly
from geovlm.runtime.tensors import TensorFiles, save_tensors

logger = logging.getLogger("geovlm")
Tensors = dict[str, Tensor]
_SUFFIX = ".features-v1"
_MEMORY_BYTES = 2**30


class FeatureCache:
    """An epoch visits every scene in turn, so a full cache keeps what it has. It evicts only for older runs."""

    def __init__(self, folder: Path | None, budget: float) -> None:
        self._folder, self._budget = folder, budget
        self._memory: dict[str, Tensors] = {}
        self._memory_room = _MEMORY_BYTES
        self._started, self._full = time.time(), False
        if folder is not None:
            with blame(folder, OSError):
                folder.mkdir(parents=True, exist_ok=True)

    def get(self, key: str, compute: Callable[[], Tensors]) -> Tensors:
        if key in self._memory:
            return self._memory[key]
        if (tensors := self._read(key)) is None:
            self._write(key, tensors := compute())
        if (size := _size(tensors)) <= self._memory_room:
            self._memory[key] = {name: tensor.cpu() for name, tensor in tensors.items()}
            self._memory_room -= size
        return tensors

    def _read(self, key: str) -> Tensors | None:
        if self._folder is not None:
            with suppress(OSError, InputError):  # Not there, just evicted or damaged: it is computed again.
                os.utime(path := self._folder / (key + _SUFFIX))
                return dict(TensorFiles.open(path))
        return None

    def _write(self, key: str, tensors: Tensors) -> None:
        if self._folder is None or self._full:
            return
        try:
            with FileLock(self._folder / f"lock{_SUFFIX}.lock"):
                self._full = not self._make_room(self._folder, _size(tensors) + 4096)
                if not self._full:
                    with staged(self._folder / (key + _SUFFIX)) as scratch:
                        save_tensors(tensors, scratch)
        except (OSError, InputError):
            self._full = True
        if self._full:
            logger.info(f"The feature cache in {self._folder} is full; other scenes are encoded each time.")

    def _make_room(self, folder: Path, size: int) -> bool:
        for abandoned in folder.glob(f".*{_SUFFIX}.*{PARTIAL_SUFFIX}"):  # Writers hold the lock, so they are dead.
            abandoned.unlink()
        entries = sorted(((path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")), key=lambda e: e[0].st_mtime)
        excess = size + sum(status.st_size for status, _ in entries) - self._budget
        for status, path in entries:
            if excess <= 0 or status.st_mtime >= self._started:
                break
            path.unlink()
            excess -= status.st_size
        return excess <= 0


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())


class CachedScene(EncodedScene):
    """Its features are keyed by the very pixels that an encoder is given, and by that encoder."""

    def __init__(self, assembly: Assembly, frames: Sequence[Frame], cache: FeatureCache) -> None:
        super().__init__(assembly, frames)
        self._cache = cache

    @cached_property
    def sight(self) -> Sight:
        def compute() -> Tensors:
            sight = self.assembly.see(self.views)
            return {str(number): tensor for number, tensor in enumerate([sight.patches, *sight.levels])}

        backbone = self.assembly.backbone
        tensors = self._cache.get(
            self._key(self.views.at(backbone.patch), backbone.weights.fingerprint, backbone.pixel_statistics), compute
        )
        patches, *levels = (tensors[str(number)] for number in range(len(tensors)))
        return Sight(patches, tuple(levels))

    @cached_property
    def geometry(self) -> dict[int, Tensor]:
        encoder, config = self.assembly.encoder, self.assembly.config
        assert encoder is not None and config.fusion is not None
        layers = sorted(config.fusion.encoder_layers)
        key = self._key(self.views.of(encoder), encoder.fingerprint, layers, config.reference_frame)
        tensors = self._cache.get(key, lambda: {str(k): v for k, v in self.assembly.sense(self.views).items()})
        return {layer: tensors[str(layer)] for layer in layers}

    def _key(self, view: Tensor, *settings: object) -> str:
        pixels = view.permute(0, 2, 3, 1).numpy()
        digest = hashlib.sha256(repr((pixels.shape, self.grid, self.assembly.placement.dtype, settings)).encode())
        digest.update(pixels.data)
        return digest.hexdigest()
