"""From a record to the prompts that a model is trained on."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from geovlm.data.loading import Shown
from geovlm.data.records import Record
from geovlm.model import published
from geovlm.model.prompt import Grid, Prompt, Prompter
from geovlm.model.turns import TRIGGER_TEXT, Mark, Turn


def training_prompts(prompter: Prompter, record: Record, shown: Shown, grid: Grid, geometry: bool) -> Iterator[Prompt]:
    """`geometry` is for a record that does not say whether to use it, or a model that cannot ask."""
    config = prompter.config
    spelled = config.layout == "geosense"
    decides = config.on_demand and record.decides_geometry

    def replying(turns: list[Turn], geometry: bool, *reply: str | Mark) -> Prompt:
        return prompter.encode([*turns, Turn("assistant", reply)], grid, geometry)

    if not decides and not (spelled and geometry):
        if answer := record.exchanges[-1].answer:
            yield replying(shown.dialogue(record, len(record.exchanges) - 1), geometry, answer)
        return

    # Each exchange is a prompt of its own, in the form that `ask` would put it.
    for number, exchange in enumerate(record.exchanges):
        turns = shown.dialogue(record, number)
        if exchange.reasoning is not None:
            # After the trigger, ours also learn the best answer without geometry, for when it is refused.
            guess = [] if spelled or exchange.answer is None else [exchange.answer]
            yield _last_reply(replying(turns, False, exchange.reasoning, Mark.TRIGGER, *guess))
        if exchange.answer is not None:
            on = exchange.geometry if decides else geometry
            if spelled and on:
                asked = None if exchange.reasoning is None else f"{exchange.reasoning} {TRIGGER_TEXT}"
                turns = published.second_pass(turns, asked)
            yield _last_reply(replying(turns, on, exchange.answer))


def _last_reply(prompt: Prompt) -> Prompt:
    places = prompt.replies_at
    return replace(prompt, replies_at=np.split(places, np.flatnonzero(np.diff(places) > 1) + 1)[-1])
