"""The command line. Commands import what they need when they run, so that `--help` is instant."""

import atexit
import gc
import io
import logging
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

import geovlm
from geovlm.cli import ask, build, evaluate, frames, objects, serve, synth, train
from geovlm.cli.output import NoticeHandler, notice
from geovlm.errors import InputError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
_COMMANDS: dict[str, Callable[..., None]] = {
    "ask": ask.ask,
    "locate": objects.locate,
    "describe": objects.describe,
    "detect": objects.detect,
    "serve": serve.serve,
    "frames": frames.frames,
    "build": build.build,
    "synth": synth.synth,
    "train": train.train,
    "curate": train.curate,
    "eval": evaluate.evaluate,
    "score": evaluate.score,
    "compare": evaluate.compare,
}
for _name, _command in _COMMANDS.items():
    app.command(_name)(_command)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Give vision-language models a sense of 3D."""
    if context.invoked_subcommand is None:
        print(geovlm.__version__ if version else context.get_help())


def main(arguments: list[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A console that lacks a character must not lose the answer.
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # Collecting all of torch's objects on the way out takes over a second.
    logger = logging.getLogger("geovlm")
    logger.handlers, logger.propagate = [NoticeHandler()], False
    logger.setLevel(logging.INFO)
    try:
        status = app(arguments, prog_name="geovlm", standalone_mode=False)
    except InputError as error:
        notice(f"geovlm: {error}")
        status = 2
    except typer.TyperException as error:
        notice(f"geovlm: {error.format_message()}")
        status = 2
    except typer.Abort:
        status = 130
    except (MemoryError, RuntimeError) as error:
        from geovlm.inference.batching import is_out_of_memory

        if not is_out_of_memory(error):
            raise
        notice("geovlm: ran out of memory; use fewer frames, a smaller model or --dtype bfloat16")
        status = 1
    sys.exit(status or 0)
