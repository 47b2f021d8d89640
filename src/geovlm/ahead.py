"""Loading the next items while this one is worked on."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_WORKERS = min(8, os.cpu_count() or 1)


def ahead(load: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, in threads that stay a few items ahead. Decoders release the interpreter while they work."""
    pool = ThreadPoolExecutor(_WORKERS)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > _WORKERS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
