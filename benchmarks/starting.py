"""Benchmarks of whole processes: starting, loading and working memory."""

import ctypes
import multiprocessing
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import psutil
import torch

import geovlm
import plain_vggt
from bench import FRAMES, NEW_TOKENS
from geovlm.encoders import open_encoder
from geovlm.model.checkpoint import DEFAULT_BACKBONE
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source
from measure import measured, split

_ROUNDS = 3
_MMAP_THRESHOLD = -3  # glibc's number for this setting.


def start_to_answer(bench):
    """`geovlm ask` with the default model, on a question that takes both passes, less its encoder's arithmetic."""
    question, video = "How far is the sofa from the table?", bench.video()
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder, f"{number}.bmp") for number in range(FRAMES)]
        for file, frame in zip(files, geovlm.read_frames(video, FRAMES), strict=True):
            frame.image.save(file)
        ours = ["-m", "geovlm", "ask", video, "-q", question, "--max-new-tokens", NEW_TOKENS, "--device", bench.device]
        bare = [
            Path(__file__).with_name("bare_script.py"),
            DEFAULT_BACKBONE,
            question,
            NEW_TOKENS,
            bench.device,
            *files,
        ]
        rounds = [[_seconds(command) for command in (ours, bare)] for _ in range(_ROUNDS)]
    seconds, bare_seconds = map(median, zip(*rounds, strict=True))
    model = geovlm.load(device=bench.device)
    with split(bench.device, {"encoder_seconds": model.assembly.encoder_module}) as parts:
        model.scene(video).ask(question, max_new_tokens=NEW_TOKENS)
    ratio = bare_seconds / (seconds - parts["encoder_seconds"])
    return {"ratio": ratio, "seconds": seconds, "baseline_seconds": bare_seconds} | parts


def _seconds(arguments):
    with measured("cpu") as cost:
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
    return cost.seconds


def _in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def _held_gib(device):
    return (psutil.Process().memory_info().rss if device == "cpu" else torch.cuda.memory_allocated()) / 2**30


def loading_memory(bench):
    """The weights that a published checkpoint keeps, over the memory that loading them takes."""
    return _in_fresh_process(_load, bench.vgllm_checkpoint(), bench.device)


def _load(folder, device):
    load, before = geovlm.load, _held_gib(device)
    with measured(device) as cost:
        assembly = load(folder, device=device, dtype="bfloat16").assembly
        weights = {*assembly.stock.parameters(), *assembly.network.parameters(), *assembly.encoder_module.parameters()}
    kept, peak = sum(weight.numel() * weight.itemsize for weight in weights) / 2**30, cost.peak_gib - before
    return {"ratio": kept / peak, "kept_gib": kept, "peak_gib": peak, "seconds": cost.seconds}


def vggt_memory(bench, frames=32):
    """Working memory, apart from weights, input and returned layers. Every layer needs the same, so a CPU runs one."""
    ours, baseline = (
        _in_fresh_process(_run_vggt, bench.vggt(), bench.device, frames, plain) for plain in (False, True)
    )
    return {"ratio": baseline / ours, "working_gib": ours, "baseline_working_gib": baseline}


@torch.no_grad()
def _run_vggt(folder, device, frames, plain):
    if sys.platform == "linux":  # Freed tensors then leave the process at once, so that neither side is charged.
        ctypes.CDLL(None).mallopt(_MMAP_THRESHOLD, 2**20)
    last = 0 if device == "cpu" else 23
    encoder = open_encoder(Source.find(folder)).load(Placement(torch.device(device), torch.bfloat16), last)
    encoder.patch_embed.blocks = encoder.patch_embed.blocks[: last + 1]
    images = torch.rand(frames, 3, 392, 518, device=device)

    def run(images):
        return plain_vggt.all_layers(encoder, images) if plain else list(encoder(images, [last]).values())

    run(images[:1])
    before = _held_gib(device)
    with measured(device, every=0.002) as cost:
        layers = run(images)
    return cost.peak_gib - before - sum(layer.nbytes for layer in layers) / 2**30
