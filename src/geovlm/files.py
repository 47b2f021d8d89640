"""Writing results so that they appear whole or not at all."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from geovlm.errors import InputError, blame

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def read_json(path: Path) -> Any:
    with blame(path, OSError, ValueError):
        return json.loads(path.read_bytes())


def write_text(path: Path, text: str) -> None:
    with blame(path, OSError), staged(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, values: Any) -> None:
    write_text(path, json.dumps(values, indent=2) + "\n")


def file_hash(path: Path) -> str:
    with blame(path, OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def remove_partial(folder: Path) -> None:
    """Clear away what a killed writer left. The caller must be the folder's only writer."""
    for scratch in folder.glob(f".*{PARTIAL_SUFFIX}"):
        _remove(scratch)


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


def require_unused(folder: Path) -> None:
    """Refuse a path that holds anything."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not an empty folder; choose another path")


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """Yield a scratch path, and move the file or folder written there to `target` if the block succeeds."""
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f".{target.name}.{uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        yield scratch
        for file in filter(Path.is_file, [scratch, *scratch.rglob("*")]):
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        scratch.replace(target)
    finally:
        _remove(scratch)


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """Yield a folder to fill, which becomes `target`. Nothing that exists is overwritten."""
    require_unused(target)
    with blame(target, OSError), staged(target) as scratch:
        scratch.mkdir()
        yield scratch
