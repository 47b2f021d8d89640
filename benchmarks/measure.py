"""Time and peak memory of a block of code."""

import gc
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass

import psutil
import torch


@dataclass
class Cost:
    seconds: float = 0.0
    peak_gib: float = 0.0  # The process's resident memory, or on CUDA the device's allocated memory.


@contextmanager
def measured(device):
    cost, process, done = Cost(), psutil.Process(), threading.Event()
    cuda = torch.device(device).type == "cuda"

    def watch():
        while True:
            cost.peak_gib = max(cost.peak_gib, process.memory_info().rss / 2**30)
            if done.wait(0.05):
                return

    gc.collect()
    if cuda:
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
    watcher = threading.Thread(target=watch)
    watcher.start()
    start = time.perf_counter()
    try:
        yield cost
        if cuda:
            torch.cuda.synchronize()
        cost.seconds = time.perf_counter() - start
    finally:
        done.set()
        watcher.join()
    if cuda:
        cost.peak_gib = torch.cuda.max_memory_allocated() / 2**30
