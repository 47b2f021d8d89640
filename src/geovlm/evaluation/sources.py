"""Finding a benchmark's rows and media, on the hub or in a local folder."""

import hashlib
import re
import shutil
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import cached_assets_path, metadata_load, snapshot_download

from geovlm.data.rows import ArrowRows, Rows, open_rows
from geovlm.errors import InputError, blame
from geovlm.files import staged
from geovlm.scoring.benchmark import Hub

_FORMATS = (".parquet", ".jsonl", ".json", ".csv")


@dataclass(frozen=True)
class Found:
    tables: list[Rows]
    roots: list[Path]  # Where media paths may start.
    is_config: bool  # The tables are the named configuration, and nothing else.


def find_data(hub: Hub, data: Path | None) -> Found:
    """`data` is a folder in the published layout, or a file of rows with its media beside or above it."""
    if data is not None and data.is_file():
        return Found([open_rows(data)], _with_media([data.parent, *data.absolute().parents[1:3]]), False)
    if data is not None and not data.is_dir():
        raise InputError(f"{data}: no such file or folder")
    card = data and (data / "README.md").is_file() and metadata_load(data / "README.md")
    if not hub.annotations and (data is None or (card and "configs" in card)):
        tables = _load(str(data or hub.repository), hub)
        folder = data or (_download(hub, hub.files) if hub.files else Path())
        return Found(tables, _with_media([folder]), True)
    folder = data or _download(hub, [f"*{word}*{hub.split}*.json" for word in hub.annotations])
    files, is_config = _table_files(folder, hub)
    return Found([open_rows(file) for file in files], _with_media([folder, *([] if data else [Path()])]), is_config)


def _with_media(folders: Iterable[Path]) -> list[Path]:
    return [(folder / inner).absolute() for folder in folders for inner in ("", "media", "data/media")]


def _load(name: str, hub: Hub) -> list[Rows]:
    import datasets

    caught = (OSError, ValueError, datasets.exceptions.DatasetsError)
    with blame(f"{name}: cannot be loaded (--data takes a local copy)", *caught):
        loaded = {config: datasets.load_dataset(name, config, split=hub.split) for config in hub.configs or [None]}
    return [ArrowRows(Path(name, config or ""), dataset) for config, dataset in loaded.items()]


def _download(hub: Hub, patterns: Sequence[str]) -> Path:
    with blame(f"{hub.repository}: cannot be downloaded (--data takes a local copy)", OSError):
        return Path(snapshot_download(hub.repository, repo_type="dataset", allow_patterns=list(patterns)))


def _table_files(folder: Path, hub: Hub) -> tuple[list[Path], bool]:
    """Files that name the split and a configuration, where any do, in the first format that is there."""
    levels = (folder.glob("*/" * depth + "*") for depth in range(4))
    files = [file for level in levels for file in sorted(level) if file.suffix.lower() in _FORMATS]
    files = [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]

    def naming(names: Sequence[str]) -> list[Path]:
        pattern = re.compile(rf"(?i)(?<![a-z])({'|'.join(map(re.escape, names))})(?![a-z])")
        return [file for file in files if names and pattern.search(str(file.relative_to(folder)))]

    files = naming(hub.annotations) or files
    files = naming([hub.split]) or files
    files, is_config = naming(hub.configs) or files, bool(naming(hub.configs))
    for suffix in _FORMATS:
        if chosen := [file for file in files if file.suffix.lower() == suffix]:
            if hub.annotations and len(chosen) > 1:
                raise InputError(f"{folder}: both {chosen[0]} and {chosen[1]} could be meant; pass one as --data")
            return chosen, is_config
    raise InputError(f"{folder}: holds no Parquet, JSON or CSV file of {hub.repository}'s rows")


class MediaFinder:
    """Finds a row's file under one of the roots, or in a zip file there, as VSI-Bench ships its videos."""

    def __init__(self, roots: Sequence[Path]) -> None:
        self._roots = roots
        self._zipped: dict[str, tuple[Path, str]] = {}
        for archive in (archive for root in roots[:1] for archive in sorted(root.glob("*.zip"))):
            with blame(archive, OSError, zipfile.BadZipFile), zipfile.ZipFile(archive) as members:
                for member in members.namelist():
                    self._zipped[member] = self._zipped[f"{archive.stem}/{member}"] = archive, member

    def exists(self, name: str) -> bool:
        return name in self._zipped or any(path.exists() for path in self._places(name))

    def __call__(self, name: str) -> str:
        """A path to the file. If it is nowhere, the path at which it was first looked for."""
        path = next(filter(Path.exists, self._places(name)), None)
        if path is None and name in self._zipped:
            path = _unpacked(*self._zipped[name])
        return str(path or self._places(name)[0])

    def _places(self, name: str) -> list[Path]:
        return [root / name for root in self._roots] or [Path(name)]


def _unpacked(archive: Path, member: str) -> Path:
    with blame(archive, OSError, zipfile.BadZipFile), zipfile.ZipFile(archive) as members:
        info = members.getinfo(member)
        # Named by its content and not by its own path, which could lead anywhere.
        name = hashlib.sha256(f"{member} {info.CRC} {info.file_size}".encode()).hexdigest()[:16]
        path = cached_assets_path("geovlm", "benchmarks") / f"{name}-{Path(member).name}"
        if not path.exists():
            with staged(path) as scratch, members.open(member) as packed, scratch.open("wb") as file:
                shutil.copyfileobj(packed, file)
    return path
