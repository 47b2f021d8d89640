"""The processes of one run, as `torchrun` or `accelerate launch` started them."""

import atexit
import os
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as distributed
from accelerate import PartialState

from geovlm.errors import InputError
from geovlm.runtime.devices import Device, choose_device

T = TypeVar("T")
PATIENCE = timedelta(hours=24)  # Ranks wait while one checks the data, or finishes a slow shard.


class Ranks:
    def __init__(self, device: Device) -> None:
        self.device, self.rank, self.count = choose_device(device), 0, 1
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            state = PartialState(cpu=self.device.type == "cpu", timeout=PATIENCE)
            # The group's threads can abort a process if they are still at work when the interpreter shuts down.
            atexit.register(state.destroy_process_group)
            self.rank, self.count = state.process_index, state.num_processes
            self.device = self.device if self.device.type == "cpu" else state.device

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def sum(self, values: torch.Tensor) -> torch.Tensor:
        if self.count > 1:
            distributed.all_reduce(values)
        return values

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        if self.count > 1:
            distributed.all_gather_object(values, value)
        return values

    def on_first(self, work: Callable[[], T]) -> T:
        """Once every rank is here, run `work` on the first. Each gets its result, or its `InputError`."""
        self.gather(None)
        result: T | InputError | None = None
        try:
            result = work() if self.is_first else None
        except InputError as error:
            result = error
        if isinstance(result := self.gather(result)[0], InputError):
            raise result
        return result  # type: ignore[return-value]
