"""Guessing a reply's next tokens from its own past, so that one step can check several.

A step on a few tokens takes about as long as a step on one, and lists repeat most of their form.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from geovlm.runtime.devices import Placement
from geovlm.runtime.linear import is_emulated

_CHEAP_TOKENS = {"cpu": 16, "cuda": 256, "mps": 16}  # In one step. Past this, each costs its own arithmetic.
_MOST_GUESSES = 15
# For contexts of each length: how many times a context counts as followed by something new.
_DOUBTS = {1: 2.0, 2: 1.0, 4: 0.5, 8: 0.2}
_LEAST_CHANCE = 0.2


def room_for_guesses(placement: Placement, replies: int) -> int:
    """How many each of a step's replies may make."""
    return 0 if is_emulated(placement) else min(_MOST_GUESSES, _CHEAP_TOKENS[placement.device.type] // replies - 1)


class Guesser:
    def __init__(self) -> None:
        self._latest: tuple[int, ...] = ()
        self._followers: dict[tuple[int, ...], Counter[int]] = defaultdict(Counter)

    def note(self, token: int) -> None:
        for context in _contexts(self._latest):
            self._followers[context][token] += 1
        self._latest = (*self._latest, token)[-max(_DOUBTS) :]

    def guess(self, most: int) -> list[int]:
        """As many tokens as are likely to be all right."""
        guesses: list[int] = []
        chance = 1.0
        while len(guesses) < most:
            own_chance, token = max(self._candidates((*self._latest, *guesses)), default=(0.0, 0))
            if (chance := chance * own_chance) < _LEAST_CHANCE:
                break
            guesses.append(token)
        return guesses

    def _candidates(self, tokens: tuple[int, ...]) -> Iterator[tuple[float, int]]:
        for context in _contexts(tokens):
            if followers := self._followers.get(context):
                [(token, count)] = followers.most_common(1)
                yield count / (followers.total() + _DOUBTS[len(context)]), token


def _contexts(tokens: tuple[int, ...]) -> Iterator[tuple[int, ...]]:
    return (tokens[-length:] for length in _DOUBTS if length <= len(tokens))
