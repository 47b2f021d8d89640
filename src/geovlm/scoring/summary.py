"""From the marks of rows to scores and their intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean

import numpy as np

from geovlm.scoring.benchmark import Cells, Mark

_RESAMPLES = 2000


def added(all_cells: Iterable[Cells]) -> Cells:
    sums: dict[str, tuple[float, float]] = {}
    for cells in all_cells:
        for name, (won, possible) in cells.items():
            before = sums.get(name, (0, 0))
            sums[name] = before[0] + won, before[1] + possible
    return sums


def by_kind(marks: Sequence[Mark], values: Iterable[float]) -> dict[str, float]:
    """The mean of `values` for each kind of question, in percent."""
    groups = defaultdict(list)
    for mark, value in zip(marks, values, strict=True):
        groups[mark.kind].append(value)
    return {kind: 100 * fmean(groups[kind]) for kind in sorted(groups)}


def resampled(rows: Sequence[Cells], scenes: Sequence[object], overall: Callable[[Cells], float]) -> np.ndarray:
    """The score, in percent, of each resample of whole scenes. Equal `scenes` are resampled equally."""
    numbers = {scene: number for number, scene in enumerate(dict.fromkeys(scenes))}
    names = {name: number for number, name in enumerate(added(rows))}
    table = np.zeros((len(numbers), len(names), 2))
    for cells, scene in zip(rows, scenes, strict=True):
        for name, points in cells.items():
            table[numbers[scene], names[name]] += points
    random, scores = np.random.default_rng(0), np.full(_RESAMPLES, np.nan)
    flat = table.reshape(len(table), -1)
    for draw in range(_RESAMPLES):
        times = np.bincount(random.integers(len(table), size=len(table)), minlength=len(table))
        sums = zip(names, (times @ flat).reshape(-1, 2).tolist(), strict=True)
        if cells := {name: (won, possible) for name, (won, possible) in sums if possible}:
            scores[draw] = 100 * overall(cells)
    return scores


def interval(scores: np.ndarray, scenes: Sequence[object]) -> tuple[float, float] | None:
    """The central 95% of resampled scores. One scene says nothing about the spread between scenes."""
    if len(set(scenes)) < 2 or np.isnan(scores).all():
        return None
    low, high = np.nanpercentile(scores, [2.5, 97.5]).tolist()
    return low, high
