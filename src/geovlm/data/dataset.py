"""A file of questions, with every row checked."""

import os
from array import array
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np

from geovlm.ahead import ahead
from geovlm.data.loading import FrameRule, Shown
from geovlm.data.records import Record, parse_record
from geovlm.data.rows import Row, Rows, open_rows
from geovlm.errors import InputError
from geovlm.files import file_hash
from geovlm.media import MAX_FRAMES, Footage
from geovlm.runtime.progress import progress

SKIPPING = " (--skip-bad-rows goes on without them)"
_NAMED_FAULTS = 5
_LABEL_TOKENS = 12 * MAX_FRAMES
_TURN_TOKENS = 64  # More than any chat template adds to an exchange.


class Dataset:
    """Reads a file through once, and keeps a few numbers a row."""

    def __init__(self, rows: Rows, parse: Callable[[Row], Record]) -> None:
        self.rows, self._parse = rows, parse
        self.faults: dict[int, str] = {}  # Row number to cause.
        self.decides_geometry = False
        self.longest_reasoning = ""
        self._pointing: list[int] = []
        self.only_asking: list[int] = []  # Rows that end with the trigger, and give no answer after it.
        media, views, sizes, incomplete = array("q"), array("q"), array("q"), array("b")
        for number, row in enumerate(rows.scan()):
            try:
                if isinstance(row, InputError):
                    raise row
                record = parse(row)
            except InputError as error:
                self.faults[number], record = str(error), Record((), ())
            size, lacking = len((record.system or "").encode()) + _LABEL_TOKENS * record.frame_labels, False
            for question, answer, reasoning, geometry in record.exchanges:
                text = "".join([answer or "", reasoning or "", *(part for part in question if isinstance(part, str))])
                size += len(text.encode()) + _TURN_TOKENS
                lacking |= answer is None and (reasoning is None or geometry)
                self.decides_geometry |= geometry or reasoning is not None
                if reasoning and len(reasoning) > len(self.longest_reasoning):
                    self.longest_reasoning = reasoning
            if record.exchanges and not lacking and record.exchanges[-1].answer is None:
                self.only_asking.append(number)
            if record.points:
                self._pointing.append(number)
            media.append(hash(record.media))
            # Rows without media have no prefix to share.
            views.append(hash(record.view) if record.media else number)
            sizes.append(size)
            incomplete.append(lacking)
        self.media, self.scenes = _numbered(media), _numbered(views)  # Equal for rows with equal media, or frames.
        self.most_text_tokens = np.array(sizes)  # A token is at least a byte.
        self.unanswered = np.flatnonzero(incomplete)

    @classmethod
    def open(cls, path: Path, root: Path | None = None) -> "Dataset":
        """A file in any training format. Its paths start at `root`, or else at its own folder."""
        start = os.fspath((root or path.parent).absolute())
        return cls(open_rows(path), lambda row: parse_record(row, start))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> Record:
        return self._parse(self.rows[number])

    @cached_property
    def hash(self) -> str:
        return file_hash(self.rows.path)

    @property
    def good(self) -> np.ndarray:
        return np.setdiff1d(np.arange(len(self)), list(self.faults))

    def has_depth(self) -> bool:
        """Whether all media has. What cannot be opened is left for `check_media` to name."""

        def lacks(number: int) -> bool:
            with suppress(InputError):
                return bool(media := self[number].media) and not Footage(media).has_depth
            return False

        return not any(map(lacks, self._one_for_each_media()))

    def _one_for_each_media(self) -> list[int]:
        good = self.good
        return good[np.unique(self.media[good], return_index=True)[1]].tolist()

    def require_answers(self, asking_is_enough: bool) -> None:
        lacking = self.unanswered.tolist() + ([] if asking_is_enough else self.only_asking)
        self.faults |= dict.fromkeys(lacking, "it has no answer")

    def check_media(self, rule: FrameRule, needs_depth: bool) -> np.ndarray:
        """Open each row's media once, note the rows whose media is bad, and return each row's frame count."""
        good, firsts = self.good, self._one_for_each_media()

        def check(number: int) -> int | InputError:
            try:
                if not (record := self[number]).media:
                    return 0
                footage, default = rule.open(record.media)
                if needs_depth and not footage.has_depth:
                    raise InputError("its media has no depth, and this model's geometry is measured depth")
                footage.verify(default)
                return sum(footage.counts(default))
            except InputError as error:
                return error

        counts, causes = np.zeros(len(self), int), {}
        results = progress("Checking media", len(firsts), "scene", items=ahead(check, firsts))
        for number, result in zip(firsts, results, strict=True):
            if isinstance(result, InputError):
                causes[self.media[number]] = str(result)
            else:
                counts[self.media[number]] = result
        for number in good[np.isin(self.media[good], list(causes))].tolist():
            self.faults[number] = causes[self.media[number]]
        self._check_points(rule)
        return counts[self.media]

    def _check_points(self, rule: FrameRule) -> None:
        for rows in by_scene(self.scenes, np.intersect1d(np.array(self._pointing, int), self.good)):
            try:
                Shown.of(self[int(rows[0])], rule)
            except InputError as error:
                self.faults |= dict.fromkeys(rows.tolist(), str(error))

    def named_faults(self) -> list[str]:
        return [f"{self.rows.place(number)}: {cause}" for number, cause in sorted(self.faults.items())]


def refuse(faults: list[str], remedy: str = "") -> None:
    """Raise for bad rows, naming the first few."""
    if faults:
        more = [f"and {len(faults) - _NAMED_FAULTS} more bad rows"] if len(faults) > _NAMED_FAULTS else []
        raise InputError("; ".join([*faults[:_NAMED_FAULTS], *more]) + remedy)


def by_scene(scenes: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """`rows` in groups with the same scene. Each group keeps their order."""
    ordered = rows[np.argsort(scenes[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(scenes[ordered])) + 1) if len(rows) else []


def _numbered(hashes: array) -> np.ndarray:
    """For each row, the first row with the same hash. Unlike hashes, these are the same in every process."""
    _, firsts, inverse = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts[inverse]
