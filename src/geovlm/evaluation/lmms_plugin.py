"""geovlm as a model of lmms-eval: `lmms-eval --model geovlm --model_args pretrained=MODEL`."""

import hashlib
from collections.abc import Iterator
from typing import Any

from lmms_eval.api.model import lmms
from PIL import Image

from geovlm.ahead import ahead
from geovlm.errors import InputError
from geovlm.inference.answer import before_stops
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import DEFAULT_NEW_TOKENS, AskOptions
from geovlm.inference.sense import Question, answer
from geovlm.media import Footage, Sampling
from geovlm.model import checkpoint
from geovlm.model.turns import Mark, Turn
from geovlm.runtime.hub import Source
from geovlm.runtime.progress import progress
from geovlm.runtime.ranks import Ranks

_BATCH_FRAMES = 16
Asked = tuple[int, Question, str | list[str]]  # A request's number, its question, and the texts that end it.


class GeoVLM(lmms):
    is_simple = False

    def __init__(
        self,
        pretrained: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        frames: int = 32,
        geometry: str = "auto",
        positions: str | None = None,
        batch_size: object = None,  # lmms-eval passes these two. Batches are sized to memory instead.
        max_batch_size: object = None,
    ) -> None:
        super().__init__()
        ranks = Ranks(device)
        self._rank, self._world_size, self.device = ranks.rank, ranks.count, ranks.device
        source = None if pretrained is None else Source.find(str(pretrained))
        self._assembly = checkpoint.open_model(source, ranks.device, dtype, positions)
        self._frames, self._options = frames, AskOptions.parse({"geometry": geometry}, "model_args")

    def generate_until(self, requests: list[Any]) -> list[str]:
        sharing: dict[tuple, list[int]] = {}
        for number, request in enumerate(requests):
            sharing.setdefault(tuple(map(_fingerprint, _media(self._messages(request)))), []).append(number)
        replies: dict[int, str] = {}
        batch, frames = list[Asked](), 0
        with progress("geovlm", len(requests), "request", shown=self.rank == 0) as bar:
            for asked in ahead(lambda numbers: list(self._load(requests, numbers)), sharing.values()):
                batch += asked
                frames += len(asked[0][1].scene.views.frames)
                if frames >= _BATCH_FRAMES or len(replies) + len(batch) == len(requests):
                    replies.update(self._answer(batch))
                    bar.update(len(batch))
                    batch, frames = [], 0
        return [replies[number] for number in range(len(requests))]

    def loglikelihood(self, requests: list[Any]) -> list[tuple[float, bool]]:
        raise NotImplementedError("geovlm runs tasks whose output_type is generate_until")

    def generate_until_multi_round(self, requests: list[Any]) -> list[str]:
        raise NotImplementedError("geovlm runs tasks whose output_type is generate_until")

    def _messages(self, request: Any) -> list[dict[str, Any]]:
        _, to_messages, _, number, task, split = request.args
        return to_messages(self.task_dict[task][split][number])

    def _load(self, requests: list[Any], numbers: list[int]) -> Iterator[Asked]:
        """Requests with the same media, as questions on one scene."""
        frames, counts = [], []
        if media := _media(self._messages(requests[numbers[0]])):
            footage = Footage(media, sampling=Sampling("index"))
            frames, counts = footage.read(self._frames), footage.counts(self._frames)
        scene = EncodedScene(self._assembly, frames, crop=True)
        for number in numbers:
            turns, remaining = [], iter(counts)
            for message in self._messages(requests[number]):
                parts: list[str | Mark] = []
                for part in message["content"]:
                    parts += [part["text"]] if part["type"] == "text" else [Mark.FRAME] * next(remaining)
                turns.append(Turn(message["role"], tuple(parts)))
            settings = requests[number].args[2]
            limit = min(settings.get("max_new_tokens", DEFAULT_NEW_TOKENS), self._assembly.backbone.context // 2)
            options = self._options.replace(max_new_tokens=limit, repetition_penalty=settings.get("repetition_penalty"))
            yield number, Question(scene, turns, options), settings.get("until") or []

    def _answer(self, batch: list[Asked]) -> Iterator[tuple[int, str]]:
        numbers, questions, untils = zip(*batch, strict=True)
        for number, reply, until in zip(numbers, answer(questions), untils, strict=True):
            # lmms-eval adds a blank line as the stop of every task that names none. It would cut reasoning short.
            stops = [stop for stop in ([until] if isinstance(until, str) else until) if stop != "\n\n"]
            yield number, before_stops(reply.text, stops)


def _media(messages: list[dict[str, Any]]) -> list[Any]:
    parts = [part for message in messages for part in message["content"] if part["type"] != "text"]
    if any(part["type"] == "audio" for part in parts):
        raise InputError("geovlm cannot listen to audio")
    return [part["url"] for part in parts]


def _fingerprint(item: Any) -> object:
    if isinstance(item, Image.Image):
        return item.size, hashlib.sha256(item.convert("RGBA").tobytes()).digest()
    return str(item)
