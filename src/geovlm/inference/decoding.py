"""Greedy decoding of one batch of branches, from one or several scenes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from geovlm.backbones.attention import KeyValues
from geovlm.inference.encoded import EncodedScene
from geovlm.inference.options import AskOptions
from geovlm.model.assembly import Assembly
from geovlm.model.packing import Packer, Run
from geovlm.model.prompt import Prompt

_STEP_TOKENS = 1024  # Branch tokens that are read at once. It bounds the size of their mask.


@dataclass(frozen=True)
class Request:
    scene: EncodedScene
    prompt: Prompt
    limit: int
    may_trigger: bool = False

    @property
    def prefix_key(self) -> tuple[int, bool, bytes]:
        return id(self.scene), *self.prompt.prefix_key


@dataclass
class Reply:
    ids: list[int] = field(default_factory=list)
    ended: bool = False  # By an end token or the trigger token, not by the limit.
    # For each step of a request that may trigger: the probability of the chosen token and of the trigger token.
    chosen_probabilities: list[float] = field(default_factory=list)
    trigger_probabilities: list[float] = field(default_factory=list)


@torch.inference_mode()
def decode(assembly: Assembly, requests: Sequence[Request], options: AskOptions) -> list[Reply]:
    """Answer requests, of which those that share a prefix stand together."""
    caches = _prefill(assembly, requests)
    try:
        return _grow(assembly, requests, caches, options)
    finally:
        for request, cache in zip(requests, caches, strict=True):
            cache.truncate(request.prompt.shared)


def _prefill(assembly: Assembly, requests: Sequence[Request]) -> list[KeyValues]:
    """Each request's prefix. Those that their scenes do not hold yet are computed together."""
    packer = Packer(assembly.placement)
    caches: list[KeyValues] = []
    computed = []
    for _, sharing in groupby(requests, key=lambda request: request.prefix_key):
        first, *others = sharing
        if (cache := first.scene.prefix(first.prompt)) is None:
            cache = first.scene.start_of(first.prompt)
            packer.add_prefix(first.prompt, first.scene, cache)
            computed.append((first, cache))
        caches += [cache] * (1 + len(others))
    if packer.length:
        assembly.network(packer.finish(), keep=torch.empty(0, dtype=torch.long, device=assembly.device))
    for request, cache in computed:
        request.scene.keep(request.prompt, cache)
    return caches


def _grow(
    assembly: Assembly, requests: Sequence[Request], caches: Sequence[KeyValues], options: AskOptions
) -> list[Reply]:
    trigger, penalty = assembly.prompter.trigger, options.repetition_penalty or assembly.backbone.repetition_penalty
    replies = [Reply() for _ in requests]
    runs = [Run.of(number, request.prompt) for number, request in enumerate(requests)]
    # (requests, vocabulary and added tokens): what each has read or written, for the repetition penalty.
    seen = torch.zeros(len(requests), assembly.backbone.vocabulary + 3, dtype=torch.bool)
    for number, request in enumerate(requests):
        seen[number, request.prompt.ids] = True
    seen = seen.to(assembly.device)
    may_trigger = torch.tensor([request.may_trigger for request in requests], device=assembly.device)
    deciding = any(request.may_trigger for request in requests)

    while runs:
        rows = torch.tensor([run.branch for run in runs], device=assembly.device)
        logits = _read(assembly, runs, caches).float()
        if trigger is not None:
            logits[:, trigger].masked_fill_(~may_trigger[rows], -torch.inf)
        scores = logits
        if penalty != 1:
            penalised = torch.where(logits < 0, logits * penalty, logits / penalty)
            scores = penalised.where(seen[rows, : logits.shape[1]], logits)
        chosen = scores.argmax(dim=1)
        seen[rows, chosen] = True
        if deciding:
            _note_probabilities([replies[run.branch] for run in runs], logits, chosen, trigger)

        growing = []
        for run, token in zip(runs, chosen.tolist(), strict=True):
            reply = replies[run.branch]
            reply.ids.append(token)
            reply.ended = token == trigger or token in assembly.backbone.end_tokens
            if not reply.ended and len(reply.ids) < requests[run.branch].limit:
                growing.append(Run(run.branch, np.array([token]), run.positions[:, -1:] + 1))
        runs = growing
    return replies


def _note_probabilities(replies: Sequence[Reply], logits: Tensor, chosen: Tensor, trigger: int | None) -> None:
    probabilities = logits.softmax(dim=1)
    for reply, probability in zip(replies, probabilities.gather(1, chosen[:, None])[:, 0].tolist(), strict=True):
        reply.chosen_probabilities.append(probability)
    if trigger is not None:
        for reply, probability in zip(replies, probabilities[:, trigger].tolist(), strict=True):
            reply.trigger_probabilities.append(probability)


def _read(assembly: Assembly, runs: Sequence[Run], caches: Sequence[KeyValues]) -> Tensor:
    """Add each run to its prefix's cache, and return the logits (runs, vocabulary) after each."""
    logits = []
    for step in _steps(runs):
        packer = Packer(assembly.placement)
        places: list[slice] = []
        for cache, pieces in groupby((piece for piece, _ in step), key=lambda piece: caches[piece.branch]):
            places += packer.add_branches(list(pieces), cache)
        keep = [place.stop - 1 for place, (_, last) in zip(places, step, strict=True) if last]
        logits.append(assembly.network(packer.finish(), torch.tensor(keep, dtype=torch.long, device=assembly.device)))
    return torch.cat(logits)


def _steps(runs: Sequence[Run]) -> Iterator[list[tuple[Run, bool]]]:
    """Cut runs into steps of bounded size. Each piece says whether it ends its run."""
    step: list[tuple[Run, bool]] = []
    room = _STEP_TOKENS
    for run in runs:
        start = 0
        while start < len(run.ids):
            stop = min(len(run.ids), start + room)
            step.append((Run(run.branch, run.ids[start:stop], run.positions[:, start:stop]), stop == len(run.ids)))
            start, room = stop, room - (stop - start)
            if not room:
                yield step
                step, room = [], _STEP_TOKENS
    if step:
        yield step
