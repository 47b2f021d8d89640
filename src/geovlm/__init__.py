"""Give vision-language models a sense of 3D."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from geovlm.errors import InputError, ReplyError

if TYPE_CHECKING:
    from geovlm.boxes import Box, iou
    from geovlm.evaluation.comparison import compare
    from geovlm.evaluation.predictions import score
    from geovlm.evaluation.run import evaluate
    from geovlm.inference.answer import Answer
    from geovlm.inference.model import Model, build, load
    from geovlm.inference.results import Description, Detections, Location
    from geovlm.inference.scene import Conversation, Scene
    from geovlm.media import Capture, Frame, read_frames
    from geovlm.synth.writing import synthesize
    from geovlm.training.curation import curate
    from geovlm.training.run import train

__version__ = "0.1.0"

# Importing torch takes seconds, so each name is imported when it is first used.
_EXPORTS = {
    "boxes": ("Box", "iou"),
    "evaluation.comparison": ("compare",),
    "evaluation.predictions": ("score",),
    "evaluation.run": ("evaluate",),
    "inference.answer": ("Answer",),
    "inference.model": ("Model", "build", "load"),
    "inference.results": ("Description", "Detections", "Location"),
    "inference.scene": ("Conversation", "Scene"),
    "media": ("Capture", "Frame", "read_frames"),
    "synth.writing": ("synthesize",),
    "training.curation": ("curate",),
    "training.run": ("train",),
}
__all__ = [
    "Answer",
    "Box",
    "Capture",
    "Conversation",
    "Description",
    "Detections",
    "Frame",
    "InputError",
    "Location",
    "Model",
    "ReplyError",
    "Scene",
    "build",
    "compare",
    "curate",
    "evaluate",
    "iou",
    "load",
    "read_frames",
    "score",
    "synthesize",
    "train",
]


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"geovlm.{module}"), name)
    raise AttributeError(f"module 'geovlm' has no attribute {name!r}")
