"""OpenAI's chat completions: the request, and the reply as a whole or in chunks."""

import secrets
import time
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from geovlm.errors import InputError
from geovlm.inference.answer import Answer, before_stops
from geovlm.inference.options import DEFAULT_NEW_TOKENS, AskOptions, GeometryMode
from geovlm.model.prompt import MAX_CHARACTERS
from geovlm.model.turns import Mark, Turn
from geovlm.serve.limits import Limits


class Url(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url", "video_url"]
    text: str = ""
    image_url: Url | str = ""
    video_url: Url | str = ""

    @property
    def url(self) -> str:
        given = self.image_url if self.type == "image_url" else self.video_url
        return given if isinstance(given, str) else given.url


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: list[Part] = Field(min_length=1, max_length=1024)

    @field_validator("content", mode="before")
    @classmethod
    def _accept_text(cls, content: Any) -> Any:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


class StreamOptions(BaseModel):
    include_usage: bool = False


class ChatRequest(BaseModel):
    """Fields that it does not know are ignored, as clients send many."""

    messages: list[Message] = Field(min_length=1, max_length=512)
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: float | None = Field(None, ge=0, le=2)
    seed: int | None = None
    stop: list[Annotated[str, Field(max_length=256)]] = Field([], max_length=16)
    stream: bool | None = False
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = 1
    # Ours.
    scene_id: str | None = None
    geometry: GeometryMode = "auto"
    frames: PositiveInt | None = None
    depth_scale: PositiveFloat | None = None
    reasoning_tokens: NonNegativeInt | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _accept_one(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop or []

    def check(self) -> None:
        if self.messages[-1].role != "user":
            raise InputError("the last message must be the user's")
        if any(part.type != "text" for message in self.messages if message.role != "user" for part in message.content):
            raise InputError("only the user's messages can hold media")
        if sum(len(part.text) for message in self.messages for part in message.content) > MAX_CHARACTERS:
            raise InputError(f"the messages exceed the limit of {MAX_CHARACTERS:,} characters")
        if self.scene_id is not None and self.urls():
            raise InputError("send either a scene_id or media, not both")

    def urls(self) -> list[str]:
        return [part.url for message in self.messages for part in message.content if part.type != "text"]

    def options(self, limits: Limits) -> AskOptions:
        tokens = self.max_completion_tokens or self.max_tokens or min(DEFAULT_NEW_TOKENS, limits.tokens)
        if (most := max(tokens, self.reasoning_tokens or 0)) > limits.tokens:
            raise InputError(f"{most} tokens exceed this server's limit of {limits.tokens}")
        return AskOptions(
            geometry=self.geometry,
            max_new_tokens=tokens,
            reasoning_tokens=self.reasoning_tokens,
            temperature=self.temperature or 0,
            seed=secrets.randbits(63) if self.seed is None else self.seed % 2**63,
        )

    def turns(self, counts: Sequence[int], scene_frames: int) -> list[Turn]:
        """`counts` are the frames of each media part. An uploaded scene's come before the first question."""
        turns, remaining, leading = [], iter(counts), scene_frames - sum(counts)
        for message in self.messages:
            parts: list[str | Mark] = []
            if message.role == "user":
                parts, leading = [Mark.FRAME] * leading, 0
            for part in message.content:
                parts += [part.text] if part.type == "text" else [Mark.FRAME] * next(remaining)
            turns.append(Turn("system" if message.role == "developer" else message.role, tuple(parts)))
        return turns


class Completion:
    """Follows one answer as it grows, and gives out each piece of its text once."""

    def __init__(self, model: str, request: ChatRequest) -> None:
        self._request, self._sent = request, 0
        self._header = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time()), "model": model}

    def has_stopped(self, text: str) -> bool:
        return before_stops(text, self._request.stop) != text

    def advance(self, text: str, final: bool = False) -> str:
        """The new part of the text that is sure to stay."""
        if not (final or self.has_stopped(text)):
            text = text.rstrip("\ufffd").rstrip()  # A character can take several tokens.
            starts = [stop[:size] for stop in self._request.stop for size in range(1, len(stop))]
            text = min([text, *map(text.removesuffix, starts)], key=len)
        new = before_stops(text, self._request.stop)[self._sent :]
        self._sent += len(new)
        return new

    def whole(self, answer: Answer) -> dict[str, Any]:
        message = {"role": "assistant", "content": before_stops(answer.text, self._request.stop)}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason(answer)}
        return self._header | {
            "object": "chat.completion",
            "choices": [choice],
            "usage": _usage(answer),
            **_geometry(answer),
        }

    def chunk(self, delta: dict[str, str], finish_reason: str | None = None) -> dict[str, Any]:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._header | {"object": "chat.completion.chunk", "choices": [choice]}

    def last_chunks(self, answer: Answer) -> Iterator[dict[str, Any]]:
        if rest := self.advance(answer.text, final=True):
            yield self.chunk({"content": rest})
        yield self.chunk({}, self._finish_reason(answer)) | _geometry(answer)
        if self._request.stream_options and self._request.stream_options.include_usage:
            yield self.chunk({}) | {"choices": [], "usage": _usage(answer)}

    def _finish_reason(self, answer: Answer) -> str:
        return "length" if answer.truncated and not self.has_stopped(answer.text) else "stop"


def _usage(answer: Answer) -> dict[str, int]:
    read, written = answer.prompt_tokens, len(answer.token_ids)
    return {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}


def _geometry(answer: Answer) -> dict[str, Any]:
    names = ("used_geometry", "triggered", "reasoning", "trigger_probability", "reasoning_ran_out")
    return {name: getattr(answer, name) for name in names}
