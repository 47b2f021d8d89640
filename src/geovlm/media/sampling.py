"""Which frames of a sequence to keep."""

from dataclasses import dataclass
from typing import Literal

import numpy as np


@dataclass(frozen=True)
class Sampling:
    """How a video is sampled. The default suits any video; the rest reproduces published protocols."""

    by: Literal["time", "index"] = "time"
    skip_last: int = 0

    def choose(self, times: np.ndarray, count: int) -> list[int]:
        """Indices of at most `count` distinct frames, given every frame's time in increasing order."""
        times = times[: max(1, len(times) - self.skip_last)]
        if self.by == "index" or len(times) <= count:
            return evenly(len(times), count)
        on_screen = np.searchsorted(times, np.linspace(times[0], times[-1], count), side="right") - 1
        # A frame that stays on screen for long would be chosen twice: move on to its successors.
        steps = np.arange(count)
        return (np.minimum(np.maximum.accumulate(on_screen - steps), len(times) - count) + steps).tolist()


def evenly(total: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices, from the first of `total` to the last."""
    return np.linspace(0, total - 1, min(count, total)).astype(int).tolist()
