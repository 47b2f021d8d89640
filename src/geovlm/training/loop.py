"""Training steps and validation."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, tee

import torch
from torch import Tensor

from geovlm.ahead import ahead
from geovlm.model.turns import TRIGGER_TEXT
from geovlm.training.learner import Learner
from geovlm.training.mix import Batch, share_of
from geovlm.training.passes import Loader, Pass, Tree, in_passes, pack
from geovlm.training.recipe import Recipe


@dataclass(frozen=True)
class Totals:
    """Sums over a batch, from all ranks."""

    loss: float
    tokens: float
    without_geometry: float  # Prompts on which the model could have asked for it,
    triggered: float  # and those where asking was its likeliest next token at some point.

    def figures(self, prefix: str = "") -> dict[str, float]:
        rate = {f"{prefix}trigger_rate": self.triggered / self.without_geometry} if self.without_geometry else {}
        return {f"{prefix}loss": self.loss / self.tokens, **rate}


def share_of_peak(recipe: Recipe, step: int, steps: int) -> float:
    """The learning rate at a step from 0: a linear rise, then the recipe's decay towards zero."""
    rising = math.ceil(recipe.warmup * steps)
    if step < rising:
        return (step + 1) / rising
    done = (step - rising) / (steps - rising)
    return {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1.0}[recipe.schedule]


def loaded(learner: Learner, loader: Loader, batches: Iterable[Batch]) -> Iterator[Iterator[Tree]]:
    """This rank's trees of each batch, loaded ahead. Use each batch up before taking the next."""
    for_counting, for_loading = tee(share_of(batch, learner.ranks) for batch in batches)
    groups = ahead(loader, chain.from_iterable(for_loading))
    for batch in for_counting:
        yield chain.from_iterable(islice(groups, len(batch)))


def run_batch(learner: Learner, trees: Iterable[Tree], learn: bool) -> Totals:
    """Sum a batch's loss, and if `learn` its gradients. Every rank takes as many passes as the busiest."""
    ranks = learner.ranks
    runs = in_passes(trees, learner.recipe.tokens_per_pass or (1024 if ranks.device.type == "cpu" else 4096))
    sums = torch.zeros(4, device=ranks.device)
    upcoming, last = next(runs, []), False
    while not last:
        one, upcoming = pack(learner.assembly, upcoming), next(runs, [])
        last = not any(ranks.gather(bool(upcoming)))
        with torch.set_grad_enabled(learn), learner.accumulating(last):
            loss, likeliest = learner.forward(one.pack, one.keep, one.targets)
            if learn:
                loss.backward()
        asked = _asked(learner, one, likeliest)
        sums += torch.stack([loss.detach(), *loss.new_tensor([len(one.targets), len(asked), sum(asked)])])
    learner.reshard()
    return Totals(*ranks.sum(sums).tolist())


def _asked(learner: Learner, one: Pass, likeliest: Tensor) -> list[bool]:
    if not learner.assembly.config.on_demand or not one.prompts:
        return []
    prompter = learner.assembly.prompter
    replies = likeliest.cpu().split([len(prompt.replies_at) for prompt in one.prompts])
    return [
        TRIGGER_TEXT in prompter.template.decode(reply.tolist())
        if prompter.trigger is None
        else prompter.trigger in reply
        for prompt, reply in zip(one.prompts, replies, strict=True)
        if len(prompt.image_at) and not prompt.uses_geometry
    ]
