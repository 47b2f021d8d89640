"""Folders of long runs: they belong to one run, and it can be killed and resumed."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from geovlm.errors import InputError, blame
from geovlm.files import PARTIAL_SUFFIX, read_json, remove_partial, write_json

RUN_FILE, RESULTS_FILE, _LOCK_FILE = "run.json", "results.json", ".lock"
FORMAT_VERSION = 1


def require_ours(folder: Path, command: str) -> None:
    """Refuse a folder that holds anything but a run of `command`."""
    if (folder / RUN_FILE).is_file() and isinstance(run := read_json(folder / RUN_FILE), dict):
        if run.get("command") == command:
            if run.get("format_version") != FORMAT_VERSION:
                raise InputError(f"{folder}: its format is not known to this geovlm; upgrade geovlm")
            return
    elif not folder.exists() or (
        folder.is_dir() and all(path.name == _LOCK_FILE or path.suffix == PARTIAL_SUFFIX for path in folder.iterdir())
    ):
        return
    raise InputError(f"{folder}: already exists and is not a run of `geovlm {command}`; choose another path")


@contextmanager
def claimed(folder: Path, command: str, settings: dict[str, Any]) -> Iterator[None]:
    """Own `folder`: start a run there, or go on with one that has the same settings."""
    require_ours(folder, command)
    settings = json.loads(json.dumps(settings))
    with blame(folder, OSError):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK_FILE).acquire(timeout=0)
        except Timeout:
            raise InputError(f"{folder}: another process is writing this run") from None
    with lock:
        remove_partial(folder)
        if not (folder / RUN_FILE).exists():
            write_json(folder / RUN_FILE, {"format_version": FORMAT_VERSION, "command": command, "settings": settings})
        elif difference := next(_differences(read_json(folder / RUN_FILE)["settings"], settings), None):
            raise InputError(f"{folder}: it was started with other settings ({difference}); choose another path")
        yield


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    """Settings that later releases add are not in `old`, and are no reason to refuse it."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            yield from _differences(old[key], new.get(key), f"{name}.{key}".lstrip("."))
    elif old != new:
        yield f"{name} was {old!r:.80}, and is now {new!r:.80}"


class Journal:
    """JSON lines that are appended as work is done. A line that a kill cut short does not count."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if self.path.exists():
            with self.path.open("rb") as lines, blame(self.path, json.JSONDecodeError):
                yield from (json.loads(line) for line in lines if line.endswith(b"\n"))

    def append(self, entries: Iterable[dict[str, Any]]) -> None:
        with blame(self.path, OSError), self.path.open("ab+") as file:
            file.seek(max(0, file.tell() - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))
            file.write(b"".join(json.dumps(entry).encode() + b"\n" for entry in entries))

    @classmethod
    def of_rank(cls, folder: Path, rank: int) -> "Journal":
        return cls(folder / f"journal-{rank}.jsonl")

    @classmethod
    def of_all_ranks(cls, folder: Path) -> Iterator[dict[str, Any]]:
        for path in sorted(folder.glob("journal-*.jsonl")):
            yield from cls(path)
