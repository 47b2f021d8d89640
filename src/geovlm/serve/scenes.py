"""Cached scenes, within a memory budget."""

import secrets
from collections import OrderedDict
from threading import RLock

from geovlm.inference.scene import Scene
from geovlm.serve.limits import Refusal

_MOST_IDS = 100_000


class Scenes:
    """Scenes by a hash of their content and settings. Clients know them only by random ids."""

    def __init__(self, budget: float) -> None:
        self._budget, self._lock = budget, RLock()
        self._scenes = OrderedDict[str, tuple[Scene, int]]()  # With their sizes; least recently used first.
        self._keys = OrderedDict[str, str]()

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(size for _, size in self._scenes.values())

    def get(self, key: str) -> Scene | None:
        with self._lock:
            return self._scenes[key][0] if key in self._scenes else None

    def keep(self, key: str, scene: Scene) -> None:
        """Note that a scene was just used, and may have grown. One that is too large keeps only its frames."""
        if scene.encoded.nbytes > self._budget:
            scene.encoded.forget()
        with self._lock:
            self._scenes.pop(key, None)
            if (size := scene.encoded.nbytes) <= self._budget:
                held = self.nbytes
                while held + size > self._budget:
                    _, (_, freed) = self._scenes.popitem(last=False)
                    held -= freed
                self._scenes[key] = scene, size

    def new_id(self, key: str) -> str:
        with self._lock:
            if key not in self._scenes:
                raise Refusal(413, "scene_too_large", "the scene does not fit this server's cache; use fewer frames")
            self._keys[identifier := f"scene-{secrets.token_urlsafe(24)}"] = key
            if len(self._keys) > _MOST_IDS:
                self._keys.popitem(last=False)
        return identifier

    def key_of(self, identifier: str) -> str:
        with self._lock:
            if (key := self._keys.get(identifier)) is None or key not in self._scenes:
                raise gone()
        return key

    def delete(self, identifier: str) -> None:
        """The scene goes with its last id."""
        key = self.key_of(identifier)
        with self._lock:
            self._keys.pop(identifier, None)
            if key not in self._keys.values():
                self._scenes.pop(key, None)


def gone() -> Refusal:
    return Refusal(404, "scene_not_found", "there is no such scene, or it has left the cache; upload it again")
