"""Time and peak memory of a block of code."""

import gc
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psutil
import torch


@dataclass
class Cost:
    seconds: float = 0.0
    peak_gib: float = 0.0  # The process's resident memory, or on CUDA the device's allocated memory.


@contextmanager
def measured(device, every=0.05):
    cost, process, done = Cost(), psutil.Process(), threading.Event()
    cuda = torch.device(device).type == "cuda"

    def watch():
        while True:
            cost.peak_gib = max(cost.peak_gib, process.memory_info().rss / 2**30)
            if done.wait(every):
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


@contextmanager
def split(device, modules):
    """Yields the seconds that are spent in each of some named modules."""
    seconds = dict.fromkeys(modules, 0.0)

    def clock(name, sign):
        def note(*_):
            if torch.device(device).type == "cuda":
                torch.cuda.synchronize()
            seconds[name] += sign * time.perf_counter()

        return note

    with ExitStack() as hooks:
        for name, module in modules.items():
            hooks.enter_context(module.register_forward_pre_hook(clock(name, -1)))
            hooks.enter_context(module.register_forward_hook(clock(name, 1)))
        yield seconds
