"""The models and media that the benchmarks share. Each is made once in a work folder."""

from dataclasses import dataclass
from pathlib import Path

import geovlm
import random_models
import workload
from geovlm.files import staged

FRAMES, NEW_TOKENS, QUESTIONS = 8, 4, 18


@dataclass(frozen=True)
class Bench:
    work: Path
    device: str

    def made(self, name, write):
        path = self.work / name
        if not path.exists():
            with staged(path) as scratch:
                scratch.mkdir()
                write(scratch / name)
        return path / name

    def video(self, seed=0):
        return self.made(f"room{seed}.mp4", lambda path: workload.write_video(path, seed=seed))

    def vgllm_checkpoint(self):
        return self.made("vgllm-4b", lambda path: random_models.write_published(path, "qwen2.5-vl-3b", "vggt-1b"))

    def vggt(self):
        return self.made("vggt-1b", lambda path: random_models.write_encoder(path, "vggt-1b"))

    def model(self, size, method="guide", dtype="bfloat16"):
        """`small` is real SmolVLM2 and DINOv2 weights; the others are random weights at paper size, in `dtype`."""
        if size == "small":
            return random_models.open_gates(geovlm.build(method=method, device=self.device))
        if size == "vgllm-4b":
            return geovlm.load(self.vgllm_checkpoint(), device=self.device, dtype=dtype)
        backbone = self.made("qwen3-vl-4b", lambda path: random_models.write_backbone(path, "qwen3-vl-4b"))
        return random_models.open_gates(geovlm.build(backbone, self.vggt(), method, device=self.device, dtype=dtype))

    def warm(self, model):
        """Load a model and run it once, so that neither side of a comparison pays for that."""
        model.assembly.load()
        model.scene(self.video(), frames=1).ask("Warm up.", max_new_tokens=2)
        return model
