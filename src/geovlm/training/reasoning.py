"""The brief reasoning that leads up to a trigger in curated data."""

import re

from geovlm.inference.answer import Answer
from geovlm.scoring import lenient

REQUEST = "\nDo not answer yet. In one short sentence, say what you would need to know about the 3D layout."
TOKENS = 48
_WORDS = range(4, 33)
_STAND_INS = (
    "The frames alone do not settle this; it depends on the scene's 3D layout.",
    "This needs depth and scale, which the pictures do not give.",
    "To be sure, I need to know where things are in 3D.",
    "Appearance is not enough here, so I need the scene's geometry.",
)


def usable(thought: Answer, question: str, truth: str) -> str | None:
    """The first sentence of a model's reasoning, if it is whole, brief and gives no answer away."""
    sentence = re.match(r"[^\n<>]*?[.!](?=\s|$)", thought.text)
    if sentence is None:
        return None
    said = lenient.words(text := sentence[0])
    options = lenient.options_in(question)
    answers = [truth, *options.values(), "yes", "no"]
    gives_away = (
        lenient.number(text) is not None
        or lenient.letter(text, options) is not None
        or any(set(lenient.words(answer) or ["a"]) <= set(said) for answer in answers)
        # A word of the answer that the question does not hold.
        or any(len(word) > 3 and word in said for word in set(lenient.words(truth)) - set(lenient.words(question)))
    )
    repeats_itself = len(set(said)) < 0.6 * len(said)
    return text if len(said) in _WORDS and not gives_away and not repeats_itself else None


def stand_in(row: int) -> str:
    return _STAND_INS[row % len(_STAND_INS)]
