"""Loading a stock transformers model strictly."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers.utils import logging

from geovlm.runtime.devices import Placement
from geovlm.runtime.linear import widen_where_emulated
from geovlm.runtime.tensors import refuse_faults


@contextmanager
def quietly() -> Iterator[None]:
    """Hold back transformers' loading reports, which only warn about what is an error here."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def load_stock(architecture: Any, folder: Path, config: Any, placement: Placement, others: tuple[str, ...] = ()) -> Any:
    """A frozen model with exactly the folder's tensors, apart from those under the prefixes `others`."""
    with quietly():
        model, report = architecture.from_pretrained(
            folder,
            config=config,
            dtype=placement.dtype,
            device_map=placement.device,
            use_safetensors=True,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    unexpected = {name for name in report["unexpected_keys"] if not name.startswith(others)}
    misshapen = {name for name, *_ in report["mismatched_keys"]}
    refuse_faults(folder, set(report["missing_keys"]), unexpected, misshapen)
    widen_where_emulated(model, placement)
    return model.eval().requires_grad_(False)
