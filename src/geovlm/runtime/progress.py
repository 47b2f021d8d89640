"""Progress bars, on standard error."""

import sys
from collections.abc import Iterable

from tqdm import tqdm


def progress(
    name: str, total: int, unit: str, done: int = 0, shown: bool = True, items: Iterable | None = None
) -> tqdm:
    """A bar that appears only if the work takes a while, and that does not flood a log file."""
    interval = 0.2 if sys.stderr.isatty() else 30
    return tqdm(items, name, total, initial=done, unit=unit, delay=2, mininterval=interval, disable=not shown)
