"""Decoding one batch of branches, from one or several scenes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from geovlm.backbones.attention import KeyValues
from geovlm.inference.choosing import Chooser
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
    options: AskOptions
    limit: int
    trigger_steps: int  # At how many of its first tokens it may ask for geometry.
    watch: Callable[[list[int]], bool]  # Sees the reply after each token, and may end it.

    @property
    def prefix_key(self) -> tuple[int, bool, bytes]:
        return id(self.scene), *self.prompt.prefix_key


@dataclass
class Reply:
    ids: list[int] = field(default_factory=list)
    ended: bool = False  # By an end token, the trigger token or its watcher; not by the limit.
    # While a request of its batch may trigger: each step's probability of the chosen token and of the trigger token.
    chosen_probabilities: list[float] = field(default_factory=list)
    trigger_probabilities: list[float] = field(default_factory=list)


@torch.inference_mode()
def decode(assembly: Assembly, requests: Sequence[Request]) -> list[Reply]:
    """Answer requests, of which those that share a prefix stand together."""
    caches = _prefill(assembly, requests)
    try:
        return _grow(assembly, requests, caches)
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
    gates: list[Tensor] = []
    if packer.length:
        assembly.network(pack := packer.finish(), keep=torch.empty(0, dtype=torch.long, device=assembly.device))
        gates = pack.geometry.gates if pack.geometry else []
    start = 0
    for request, cache in computed:
        request.scene.keep(request.prompt, cache)
        if gates and (count := len(request.prompt.geometry_at)):
            own = torch.stack([gate[start : start + count] for gate in gates])
            request.scene.gates, start = own.unflatten(1, (-1, *request.scene.grid)), start + count
    return caches


def _grow(assembly: Assembly, requests: Sequence[Request], caches: Sequence[KeyValues]) -> list[Reply]:
    trigger = assembly.prompter.trigger
    replies = [Reply() for _ in requests]
    runs = [Run.of(number, request.prompt) for number, request in enumerate(requests)]
    choose = Chooser(assembly, [request.prompt for request in requests], [request.options for request in requests])

    while runs:
        logits = _read(assembly, runs, caches).float()
        may_trigger = [len(replies[run.branch].ids) < requests[run.branch].trigger_steps for run in runs]
        if trigger is not None:
            logits[:, trigger].masked_fill_(~torch.tensor(may_trigger, device=assembly.device), -torch.inf)
        chosen = choose([run.branch for run in runs], logits)
        if any(may_trigger):
            _note_probabilities([replies[run.branch] for run in runs], logits, chosen, trigger)

        growing = []
        for run, token in zip(runs, chosen.tolist(), strict=True):
            reply = replies[run.branch]
            reply.ids.append(token)
            stopped = requests[run.branch].watch(reply.ids)
            reply.ended = stopped or token == trigger or token in assembly.backbone.end_tokens
            if not reply.ended and len(reply.ids) < requests[run.branch].limit:
                growing.append(replace(run, ids=np.array([token]), positions=run.positions[:, -1:] + 1))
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
            piece = replace(run, ids=run.ids[start:stop], positions=run.positions[:, start:stop])
            step.append((piece, stop == len(run.ids)))
            start, room = stop, room - (stop - start)
            if not room:
                yield step
                step, room = [], _STEP_TOKENS
    if step:
        yield step
