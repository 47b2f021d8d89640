"""Printing. Results go to standard output, and notices to standard error."""

import logging
import os
import re
import sys


def printable(text: str) -> str:
    """Text from a model or a file name, without the control characters that would drive a terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", "\ufffd", text.replace("\r\n", "\n"))


def notice(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class NoticeHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def is_first_rank() -> bool:
    """Under `torchrun`, only one process prints results."""
    return os.environ.get("RANK", "0") == "0"


def print_table(header: list[str], rows: list[list[str]], text_columns: int = 1) -> None:
    """Plain aligned columns. The first `text_columns` are set to the left, and the figures to the right."""
    lines = [[re.sub(r"[\n\t]", " ", printable(cell)) for cell in row] for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = [f"{cell:{'<' if n < text_columns else '>'}{widths[n]}}" for n, cell in enumerate(line)]
        print("  ".join(cells).rstrip())
