"""A request's media, in a temporary folder of its own that nothing in it can lead out of."""

import hashlib
import re
import shutil
import tempfile
import zipfile
import zlib
from base64 import b64decode
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from geovlm.errors import InputError, blame
from geovlm.files import file_hash
from geovlm.media import Footage, Frame
from geovlm.serve.limits import MEGABYTE, Limits, Refusal

_MOST_MEMBERS = 20_000


def from_data_url(url: str) -> BinaryIO:
    if not (header := re.match(r"(?i)data:[^,]{0,200};base64,", url)):
        raise InputError("media must be a base64 data URL; this server reads no paths and fetches no addresses")
    with blame("a data URL is not valid base64", ValueError):
        return BytesIO(b64decode(url[header.end() :]))


class Upload:
    """Checked against the limits by its headers. It is decoded only if its scene is not cached."""

    def __init__(self, files: Sequence[BinaryIO], frames: int, depth_scale: float | None, limits: Limits) -> None:
        self._temporary = tempfile.TemporaryDirectory(prefix="geovlm-", ignore_cleanup_errors=True)
        self._root, self._frames = Path(self._temporary.name).resolve(), frames
        try:
            with self._without_paths():
                self._open(files, depth_scale, limits)
        except BaseException:
            self.close()
            raise

    def _open(self, files: Sequence[BinaryIO], depth_scale: float | None, limits: Limits) -> None:
        if (most := max(len(files), self._frames)) > limits.frames:
            raise InputError(f"{most} frames exceed this server's limit of {limits.frames}")
        paths = [self._root / f"item {number}" for number in range(1, len(files) + 1)]
        for path, file in zip(paths, files, strict=True):
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
        self.key = hashlib.sha256(repr((list(map(file_hash, paths)), self._frames, depth_scale)).encode()).hexdigest()
        room = 2 * limits.body_mb * MEGABYTE / len(paths)
        self._footage = Footage([_unpacked(path, room) for path in paths], depth_scale=depth_scale)
        if not all(file.resolve().is_relative_to(self._root) for file in self._footage.files):
            raise InputError("the capture names a file outside its archive")
        if self._footage.most_pixels > limits.megapixels * 1e6:
            raise InputError(f"a frame exceeds this server's limit of {limits.megapixels:g} megapixels")
        self.counts = self._footage.counts(self._frames)
        if sum(self.counts) > limits.frames:
            raise InputError(f"{sum(self.counts)} frames exceed this server's limit of {limits.frames}")

    def read(self) -> list[Frame]:
        with self._without_paths():
            return [replace(frame, source=self._scrubbed(frame.source)) for frame in self._footage.read(self._frames)]

    def close(self) -> None:
        self._temporary.cleanup()

    def _scrubbed(self, text: str) -> str:
        return re.sub(re.escape(str(self._root)) + r"[/\\]?", "", text)

    @contextmanager
    def _without_paths(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(self._scrubbed(str(error))) from None


def _unpacked(path: Path, room: float) -> Path:
    """A zip file's capture or folder of frames. Any other file is itself."""
    with path.open("rb") as file:
        if file.read(4) != b"PK\x03\x04":
            return path
    folder = path.with_suffix(".zip")
    with (
        blame(path, OSError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError),
        zipfile.ZipFile(path) as archive,
    ):
        members = [one for one in archive.infolist() if not one.filename.startswith("__MACOSX/")]
        if len(members) > _MOST_MEMBERS or sum(member.file_size for member in members) > room:
            raise Refusal(
                413, "archive_too_large", f"an archive may hold {_MOST_MEMBERS:,} files and {room / MEGABYTE:g} MB"
            )
        for member in members:
            name = PurePosixPath(member.filename.replace("\\", "/"))
            if name.is_absolute() or ".." in name.parts:
                raise InputError("it names a file outside itself")
            member.filename = str(name) + "/" * member.is_dir()
            archive.extract(member, folder)  # It writes links as plain files.
        # People zip the folder as often as its content.
        while (
            len(inside := [one for one in folder.iterdir() if not one.name.startswith(".")]) == 1 and inside[0].is_dir()
        ):
            folder = inside[0]
    return folder
