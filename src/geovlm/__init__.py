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

# Importing torch takes seconds, so each name is imported when it is first used.
_HOMES = {
    "Answer": "inference.answer",
    "Box": "boxes",
    "Capture": "media",
    "Description": "inference.results",
    "Detections": "inference.results",
    "Location": "inference.results",
    "iou": "boxes",
    "Conversation": "inference.scene",
    "Frame": "media",
    "Model": "inference.model",
    "Scene": "inference.scene",
    "build": "inference.model",
    "load": "inference.model",
    "read_frames": "media",
    "synthesize": "synth.writing",
    "train": "training.run",
    "compare": "evaluation.comparison",
    "evaluate": "evaluation.run",
    "score": "evaluation.predictions",
    "curate": "training.curation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'geovlm' has no attribute {name!r}")
    return getattr(import_module(f"geovlm.{_HOMES[name]}"), name)
