"""Whether a reply to any question is right, given only the true answer's text."""

import re
from collections import Counter
from typing import Literal

from geovlm.scoring import lenient

DEFAULT_TOLERANCE = 0.2
Kind = Literal["choice", "number", "text"]
_SHORT_WORDS, _LEAST_OVERLAP = 3, 0.5


def kind_of(question: str, truth: str) -> Kind:
    """A letter is a choice; a number, with or without a unit, is a number; anything else is text."""
    chosen = re.fullmatch(r"(?s)\(?([A-H])(?:[.)]\.?(\s.*)?)?", truth.strip())
    if chosen and (not chosen[2] or chosen[1] in lenient.options_in(question)):
        return "choice"
    return "number" if re.fullmatch(r"-?\.?\d[\d.,]*(\s*[^\W\d]+[2-3]?){0,2}\s*[%°.]?", truth.strip()) else "text"


def is_right(question: str, truth: str, reply: str, tolerance: float = DEFAULT_TOLERANCE) -> bool:
    """A number is right if its relative error is below `tolerance`."""
    match kind_of(question, truth):
        case "choice":
            options = lenient.options_in(question)
            return lenient.letter(reply, options) == truth.strip().lstrip("(")[0]
        case "number":
            found, true = lenient.number(reply), lenient.number(truth)
            # Rounded, so that an error of exactly the tolerance is never right by a rounding error.
            return None not in (found, true) and (
                found == true or round(abs(found - true) - tolerance * abs(true), 9) < 0  # type: ignore[operator, arg-type]
            )
    return says(truth, reply)


def says(truth: str, reply: str) -> bool:
    """A yes or no must be the reply's first; a short truth must stand in it; a long one must share half its words."""
    wanted, said = lenient.words(truth), lenient.words(reply)
    if wanted in (["yes"], ["no"]):
        return [word for word in said if word in ("yes", "no")][:1] == wanted
    if not wanted:
        return truth.strip() == reply.strip()
    if len(wanted) <= _SHORT_WORDS:
        return f" {' '.join(wanted)} " in f" {' '.join(said)} "
    shared = (Counter(wanted) & Counter(said)).total()
    return 2 * shared / (len(wanted) + len(said)) >= _LEAST_OVERLAP
