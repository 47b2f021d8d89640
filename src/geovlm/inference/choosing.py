"""Choosing each request's next token from its logits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from geovlm.inference.options import AskOptions
from geovlm.model.assembly import Assembly
from geovlm.model.network import ADDED_TOKENS
from geovlm.model.prompt import Prompt


class Chooser:
    """The likeliest token, or at a temperature a sampled one. No request's choice depends on the others."""

    def __init__(self, assembly: Assembly, prompts: Sequence[Prompt], options: Sequence[AskOptions]) -> None:
        penalties = [one.repetition_penalty or assembly.backbone.repetition_penalty for one in options]
        self._penalties = None if set(penalties) == {1} else torch.tensor(penalties, device=assembly.device)[:, None]
        # (requests, vocabulary and added tokens): what each has read or written.
        seen = torch.zeros(len(prompts), assembly.backbone.vocabulary + ADDED_TOKENS, dtype=torch.bool)
        for number, prompt in enumerate(prompts):
            seen[number, prompt.ids] = True
        self._seen = seen.to(assembly.device)
        self._sampled = {
            n: (one.temperature, np.random.default_rng(one.seed)) for n, one in enumerate(options) if one.temperature
        }

    def __call__(self, requests: list[int], logits: Tensor) -> Tensor:
        """(len(requests), vocabulary) to (len(requests),)."""
        rows = torch.tensor(requests, device=logits.device)
        if self._penalties is not None:
            penalised = torch.where(logits < 0, logits * self._penalties[rows], logits / self._penalties[rows])
            logits = penalised.where(self._seen[rows, : logits.shape[1]], logits)
        chosen = logits.argmax(dim=1)
        for row, request in enumerate(requests):
            if request in self._sampled:
                # The largest of the logits plus Gumbel noise is a draw from their softmax.
                temperature, random = self._sampled[request]
                chosen[row] = (
                    logits[row] + logits.new_tensor(temperature * random.gumbel(size=logits.shape[1]))
                ).argmax()
        self._seen[rows, chosen] = True
        return chosen
