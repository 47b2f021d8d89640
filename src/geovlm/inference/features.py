"""Frozen features, kept for later epochs and runs: a few in memory, and on request on disk."""

import hashlib
import logging
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from torch import Tensor

from geovlm.errors import InputError, blame
from geovlm.files import PARTIAL_SUFFIX, staged
from geovlm.runtime.tensors import TensorFiles, save_tensors

logger = logging.getLogger("geovlm")
Tensors = dict[str, Tensor]
_SUFFIX = ".features-v1"
_MEMORY_BYTES = 2**30
_MOST_WRITERS = 64
DEFAULT_GB = 50


class FeatureCache:
    """An epoch visits every scene in turn, so a full cache keeps what it has. It evicts only for older runs."""

    def __init__(self, folder: Path | None, gigabytes: float = DEFAULT_GB) -> None:
        self._folder, self._budget = folder, gigabytes * 1e9
        self._memory: dict[str, Tensors] = {}
        self._memory_room = _MEMORY_BYTES
        self._started, self._full = time.time(), False
        self._sure_room = 0.0  # What it may write before it looks at the folder again.
        if folder is not None:
            with blame(folder, OSError):
                folder.mkdir(parents=True, exist_ok=True)

    def get(self, view: Tensor, settings: object, compute: Callable[[], Tensors]) -> Tensors:
        """Features are keyed by the very pixels (frames, channels, H, W) that an encoder is given."""
        pixels = view.permute(0, 2, 3, 1).numpy()
        digest = hashlib.sha256(repr((pixels.shape, settings)).encode())
        digest.update(pixels.data)
        key = digest.hexdigest()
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
        self._sure_room -= size
        if self._sure_room >= 0:
            return True
        for abandoned in folder.glob(f".*{_SUFFIX}.*{PARTIAL_SUFFIX}"):  # Writers hold the lock, so they are dead.
            abandoned.unlink()
        entries = sorted(((path.stat(), path) for path in folder.glob(f"*{_SUFFIX}")), key=lambda e: e[0].st_mtime)
        excess = size + sum(status.st_size for status, _ in entries) - self._budget
        for status, path in entries:
            if excess <= 0 or status.st_mtime >= self._started:
                break
            path.unlink()
            excess -= status.st_size
        self._sure_room = -excess / _MOST_WRITERS
        return excess <= 0


def _size(tensors: Tensors) -> int:
    return sum(tensor.nbytes for tensor in tensors.values())
