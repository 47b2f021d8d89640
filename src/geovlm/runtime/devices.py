"""Which device and precision to use, and how much memory is left there."""

import ctypes
import platform
from dataclasses import dataclass

import psutil
import torch

from geovlm.errors import InputError, unknown

Device = str | torch.device | None
DType = str | torch.dtype | None

DTYPES = {
    "float32": torch.float32,
    "fp32": torch.float32,
    "bfloat16": torch.bfloat16,
    "bf16": torch.bfloat16,
    "float16": torch.float16,
    "fp16": torch.float16,
    "int8": torch.int8,  # For large linear layers. The rest is bfloat16.
}
_HEAP_SETTINGS = {-3: 2**25, -1: 2**28}  # glibc's M_MMAP_THRESHOLD, at its highest, and M_TRIM_THRESHOLD.
_SMALL_MODEL_PARAMETERS = 1_000_000_000
# Patches that an encoder works on at once. That bounds the working memory, and on a CPU keeps it in the cache.
_CHUNK_PATCHES = {"cpu": 1400, "cuda": 32_768, "mps": 8192}


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype


def choose_device(name: Device) -> torch.device:
    """The named device; by default CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if name in (None, "auto"):
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, index = str(name).lower().partition(":")
    if kind not in counts or not (index or "0").isdecimal():
        raise unknown("device", name, counts)
    if int(index or 0) >= counts[kind]:
        raise InputError(f"device {name} is not available on this machine")
    return torch.device(str(name).lower())


def parse_dtype(name: DType) -> torch.dtype | None:
    if name in (None, "auto"):
        return None
    if (dtype := DTYPES.get(str(name).lower().removeprefix("torch."))) is None:
        raise unknown("dtype", name, DTYPES)
    return dtype


def choose_dtype(device: torch.device, parameters: int) -> torch.dtype:
    """bfloat16, except for small models off CUDA."""
    return torch.float32 if parameters <= _SMALL_MODEL_PARAMETERS and device.type != "cuda" else torch.bfloat16


def in_chunks(frames: torch.Tensor, patches_each: int) -> tuple[torch.Tensor, ...]:
    return frames.split(max(1, _CHUNK_PATCHES[frames.device.type] // patches_each))


def keep_freed_memory() -> None:
    """Left alone, glibc may hand each layer's temporaries back to the system, which must then clear them again."""
    if platform.libc_ver()[0] == "glibc":
        for setting in _HEAP_SETTINGS.items():
            ctypes.CDLL(None).mallopt(*setting)


def return_freed_memory() -> None:
    """glibc keeps what lies between live blocks, such as weights that were replaced."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def free_memory(device: torch.device) -> int:
    """Bytes that can still be allocated."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    return psutil.virtual_memory().available
