"""The errors that geovlm raises for bad input."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, row, model or option cannot be used. The message names it and the cause, on one line."""

    def __init__(self, message: str) -> None:
        super().__init__(" ".join(message.split()))


class PromptError(InputError):
    """One question cannot be put to the model. Others may still be."""


class ReplyError(InputError):
    """A model's reply does not hold what it was asked for."""

    def __init__(self, wanted: str, reply: str) -> None:
        super().__init__(f"the model did not reply with {wanted}, but with {reply[:500]!r}")
        self.reply = reply


def unknown(kind: str, name: object, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest match or else every choice."""
    choices = list(known)
    nearest = get_close_matches(str(name), choices, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(choices)}"
    return InputError(f"unknown {kind} {name!r}; {hint}")


@contextmanager
def blame(subject: object, *caught: type[Exception]) -> Iterator[None]:
    """Report a library's failure to read `subject` as bad input."""
    try:
        yield
    except caught as error:
        raise InputError(f"{subject}: {getattr(error, 'strerror', None) or error}") from error


def some(names: Iterable[str], shown: int = 3) -> str:
    """A list of names short enough for a one-line message."""
    ordered = sorted(names)
    rest = f" and {len(ordered) - shown} more" if len(ordered) > shown else ""
    return ", ".join(ordered[:shown]) + rest
