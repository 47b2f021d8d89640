"""Printing. Results go to standard output, and notices to standard error."""

import re
import sys


def printable(text: str) -> str:
    """Text from a model or a file name, without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text.replace("\r\n", "\n"))


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
