"""A backbone's chat template, split into structure and text so that text can never become structure."""

import re
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from jinja2 import TemplateError
from tokenizers import Tokenizer

from geovlm.backbones import Backbone
from geovlm.errors import InputError, PromptError, blame
from geovlm.model.turns import Role

_SLOT, _REPLY = "\ue000", "\ue001"  # Private-use characters. The template never sees the users' text.


class Place(Enum):
    SLOT = auto()  # The next part that is not an image.
    IMAGE = auto()
    REPLY = auto()  # Here the assistant starts to write.


# A special token's id, the template's own text, or a place.
Piece = int | str | Place


@dataclass(frozen=True)
class Outline:
    """A turn's role, and for each of its parts whether it is an image."""

    role: Role
    images: tuple[bool, ...]


class ChatTemplate:
    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone
        full = backbone.tokenizer.backend_tokenizer
        added = {token.content: number for number, token in full.get_added_tokens_decoder().items()}
        self._pieces: dict[str, Piece] = {
            **{text: Place.IMAGE if number == backbone.image_token else number for text, number in added.items()},
            _SLOT: Place.SLOT,
            _REPLY: Place.REPLY,
        }
        self._pattern = re.compile(f"({'|'.join(map(re.escape, sorted(self._pieces, key=len, reverse=True)))})")
        # The same vocabulary with no added tokens: it spells "<|im_end|>" out like any other text.
        self._plain = Tokenizer(full.model)
        self._plain.normalizer, self._plain.pre_tokenizer = full.normalizer, full.pre_tokenizer
        self.pieces = lru_cache(maxsize=256)(self._split)

    def encode(self, text: str) -> list[int]:
        try:
            text.encode()
        except UnicodeEncodeError:
            raise PromptError(f"text is not valid Unicode: {text!a:.60}") from None
        return self._plain.encode(text, add_special_tokens=False).ids

    def decode(self, ids: list[int]) -> str:
        known = [number for number in ids if number < self._backbone.vocabulary]
        return self._backbone.tokenizer.backend_tokenizer.decode(known, skip_special_tokens=True)

    def _split(self, outlines: tuple[Outline, ...]) -> tuple[Piece, ...]:
        """The rendered dialogue. Unless the assistant speaks last, it ends where the assistant starts."""
        messages = [
            {
                "role": outline.role,
                "content": [
                    {"type": "image"} if image else {"type": "text", "text": _SLOT} for image in outline.images
                ],
            }
            for outline in outlines
        ]
        text = self._render(messages, reply=outlines[-1].role != "assistant")
        for number in reversed(range(1, len(outlines))):
            if outlines[number].role == "assistant":
                start = len(self._render(messages[:number], reply=True))
                text = text[:start] + _REPLY + text[start:]
        pieces = tuple(self._pieces.get(piece, piece) for piece in self._pattern.split(text) if piece)
        parts = [Place.IMAGE if image else Place.SLOT for outline in outlines for image in outline.images]
        if [piece for piece in pieces if piece in (Place.IMAGE, Place.SLOT)] != parts:
            raise InputError(f"{self._backbone.source.name}: its chat template drops or moves parts of this dialogue")
        return pieces

    def _render(self, messages: list[dict], reply: bool) -> str:
        with blame(f"{self._backbone.source.name}: chat template", TemplateError):
            return self._backbone.tokenizer.apply_chat_template(
                messages,
                chat_template=self._backbone.chat_template,
                add_generation_prompt=reply,
                tokenize=False,
            )
