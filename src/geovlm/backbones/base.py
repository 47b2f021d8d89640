"""What geovlm needs to know about a backbone."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import transformers
from torch import Tensor, nn

from geovlm.backbones.attention import IMPLEMENTATION
from geovlm.errors import InputError, blame
from geovlm.files import read_json
from geovlm.runtime.devices import Placement
from geovlm.runtime.frozen import fuse_gelus
from geovlm.runtime.hub import Source
from geovlm.runtime.pretrained import load_stock, quietly
from geovlm.runtime.tensors import TensorFiles


@dataclass(frozen=True)
class Sight:
    """The frozen vision tower's view of a scene: one row a visual token, in frame, row, column order."""

    patches: Tensor  # (tokens, merge * merge, channels), before the connector.
    levels: tuple[Tensor, ...] = ()  # DeepStack: (tokens, width), added after the first decoder layers.


@dataclass(frozen=True)
class Parts:
    """The modules of a stock model that geovlm calls."""

    tower: Any
    connector: nn.Module
    decoder: Any
    head: nn.Linear


class Backbone(ABC):
    """A backbone's description. Its weights are read only by `load`."""

    architecture: ClassVar[str]  # The class in transformers.
    grid_positions: ClassVar[bool]  # Whether image tokens are positioned by row and column (M-RoPE).
    square_frames: ClassVar[bool] = False  # Whether its tower takes one fixed size.
    token_scale: ClassVar[float] = 1.0  # Roughly the standard deviation of its visual tokens.

    merge: int  # It makes one token of merge x merge patches.
    tokens_per_frame: int  # By default.

    def __init__(self, source: Source) -> None:
        self.source = source
        folder = source.folder()
        self.stored_config: dict[str, Any] = read_json(folder / "config.json")
        with quietly(), blame(source.name, OSError, ValueError, KeyError):
            self.config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            pixels, _ = transformers.ImageProcessingMixin.get_image_processor_dict(folder)
            processor, _ = transformers.ProcessorMixin.get_processor_dict(folder)
            self.pixel_statistics: tuple[list[float], list[float]] = pixels["image_mean"], pixels["image_std"]
        self.chat_template: str = processor.get("chat_template") or self.tokenizer.chat_template
        if not self.chat_template:
            raise InputError(f"{source.name}: it has no chat template; use the model's Instruct version")

        text = self.config.text_config
        self.width: int = text.hidden_size
        self.depth: int = text.num_hidden_layers
        self.heads: int = text.num_attention_heads
        self.key_heads: int = text.num_key_value_heads
        self.head_width: int = getattr(text, "head_dim", None) or self.width // self.heads
        self.vocabulary: int = text.vocab_size
        self.context: int = text.max_position_embeddings
        self.patch: int = self.config.vision_config.patch_size
        self.image_token: int = self.config.image_token_id
        if getattr(text, "use_sliding_window", False):
            raise InputError(f"{source.name}: sliding-window attention is not supported")

        generation = read_json(path) if (path := folder / "generation_config.json").is_file() else {}
        ends = generation.get("eos_token_id") or self.tokenizer.eos_token_id
        self.end_tokens: frozenset[int] = frozenset(ends if isinstance(ends, list) else [ends])
        self.repetition_penalty: float = generation.get("repetition_penalty") or 1.0

    @cached_property
    def weights(self) -> TensorFiles:
        return TensorFiles.of(self.source)

    def load(self, placement: Placement, others: tuple[str, ...] = ()) -> Any:
        """The stock model. Tensors under the prefixes `others` belong to something else and are skipped."""
        architecture = getattr(transformers, self.architecture)
        stock = load_stock(architecture, self.weights, self.config, placement, others)
        stock.set_attn_implementation({"text_config": IMPLEMENTATION})
        fuse_gelus(self.parts(stock).tower, placement)
        return stock

    def normalized(self, images: Tensor) -> Tensor:
        mean, std = images.new_tensor(self.pixel_statistics)[..., None, None]
        return (images - mean) / std

    def image_tokens(self, count: int) -> list[int]:
        """What the chat template's one image token stands for."""
        return [self.image_token] * count

    @abstractmethod
    def parts(self, stock: Any) -> Parts: ...

    @abstractmethod
    def see(self, tower: Any, images: Tensor) -> Sight:
        """Run the vision tower on (frames, 3, H, W) RGB in [0, 1]."""

    @abstractmethod
    def connect(self, connector: nn.Module, patches: Tensor) -> Tensor:
        """`Sight.patches` to visual tokens (tokens, width)."""
