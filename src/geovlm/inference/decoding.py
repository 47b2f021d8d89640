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
from geovlm.inference.guessing import Guesser, room_for_guesses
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
    replies, guessers = [Reply() for _ in requests], [Guesser() for _ in requests]
    runs = [Run.of(number, request.prompt) for number, request in enumerate(requests)]
    choose = Chooser(assembly, [request.prompt for request in requests], [request.options for request in requests])

    def extend(branches: list[int], logits: Tensor) -> list[int | None]:
        """Give each a token, and return it if the reply goes on."""
        trigger = assembly.prompter.trigger
        may_trigger = [len(replies[branch].ids) < requests[branch].trigger_steps for branch in branches]
        if trigger is not None:
            logits[:, trigger].masked_fill_(~torch.tensor(may_trigger, device=assembly.device), -torch.inf)
        chosen = choose(branches, logits)
        if any(may_trigger):
            _note_probabilities([replies[branch] for branch in branches], logits, chosen, trigger)
        going: list[int | None] = []
        for branch, token in zip(branches, chosen.tolist(), strict=True):
            reply, request = replies[branch], requests[branch]
            reply.ids.append(token)
            guessers[branch].note(token)
            reply.ended = request.watch(reply.ids) or token == trigger or token in assembly.backbone.end_tokens
            going.append(None if reply.ended or len(reply.ids) == request.limit else token)
        return going

    while runs:
        growing = _confirmed(runs, _read(assembly, runs, caches).float(), extend)
        runs = []
        for run, token, wrong in growing:
            caches[run.branch].discard(run.branch, wrong)
            left = requests[run.branch].limit - len(replies[run.branch].ids) - 1
            guesses = guessers[run.branch].guess(min(left, room_for_guesses(assembly.placement, len(growing))))
            positions = run.positions[:, -1 - wrong, None] + 1 + np.arange(1 + len(guesses))
            runs.append(replace(run, ids=np.array([token, *guesses]), positions=positions, guessed=len(guesses)))
    return replies


def _confirmed(
    runs: Sequence[Run], logits: Tensor, extend: Callable[[list[int], Tensor], list[int | None]]
) -> list[tuple[Run, int, int]]:
    """Choose tokens for as long as they are the guessed ones.

    Returns each run that goes on, its newest token, and how many of its guesses have to be taken back.
    """
    ends = np.cumsum([1 + run.guessed for run in runs])
    unchecked, growing = {number: run.guessed for number, run in enumerate(runs)}, {}
    while unchecked:
        rows = [ends[number] - 1 - count for number, count in unchecked.items()]
        tokens = extend([runs[number].branch for number in unchecked], logits[rows])
        checked, unchecked = unchecked, {}
        for (number, count), token in zip(checked.items(), tokens, strict=True):
            if count and token == runs[number].ids[-count]:
                unchecked[number] = count - 1
            elif token is not None:
                growing[number] = runs[number], token, count
    return [growing[number] for number in sorted(growing)]


def _note_probabilities(replies: Sequence[Reply], logits: Tensor, chosen: Tensor, trigger: int | None) -> None:
    probabilities = logits.softmax(dim=1)
    for reply, probability in zip(replies, probabilities.gather(1, chosen[:, None])[:, 0].tolist(), strict=True):
        reply.chosen_probabilities.append(probability)
    if trigger is not None:
        for reply, probability in zip(replies, probabilities[:, trigger].tolist(), strict=True):
            reply.trigger_probabilities.append(probability)


def _read(assembly: Assembly, runs: Sequence[Run], caches: Sequence[KeyValues]) -> Tensor:
    """Add each run to its prefix's cache, and return the logits that follow it and each of its guesses."""
    logits = []
    for step in _steps(runs):
        packer = Packer(assembly.placement)
        places: list[slice] = []
        for cache, pieces in groupby((piece for piece, _ in step), key=lambda piece: caches[piece.branch]):
            places += packer.add_branches(list(pieces), cache)
        keep = [
            at for place, (_, kept) in zip(places, step, strict=True) for at in range(place.stop - kept, place.stop)
        ]
        logits.append(assembly.network(packer.finish(), torch.tensor(keep, dtype=torch.long, device=assembly.device)))
    return torch.cat(logits)


def _steps(runs: Sequence[Run]) -> Iterator[list[tuple[Run, int]]]:
    """Cut runs into steps of bounded size. Each piece says after how many of its last tokens logits are needed."""
    step: list[tuple[Run, int]] = []
    room = _STEP_TOKENS
    for run in runs:
        start = 0
        while start < len(run.ids):
            stop = min(len(run.ids), start + room)
            piece = replace(run, ids=run.ids[start:stop], positions=run.positions[:, start:stop])
            step.append((piece, max(0, stop - max(start, len(run.ids) - 1 - run.guessed))))
            start, room = stop, room - (stop - start)
            if not room:
                yield step
                step, room = [], _STEP_TOKENS
    if step:
        yield step
