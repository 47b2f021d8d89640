"""Loading a stock transformers model strictly."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.utils import logging

from geovlm.runtime.attention import attend_in_windows, attend_within
from geovlm.runtime.devices import Placement
from geovlm.runtime.linear import adapt_linears
from geovlm.runtime.tensors import TensorFiles, refuse_faults

_ATTENTION = "geovlm-vision"


def _vision_attention(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    windows: Mapping[Any, Mapping[int, int]] | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """For (images, heads, patches, head_width). A tower that joins its images gives each module's `windows`."""
    if windows is not None:
        parts = (part[0].transpose(0, 1) for part in (query, key, value))
        return attend_in_windows(list(parts), windows[module], options["scaling"])[None], None
    if attention_mask is not None or module.is_causal:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return attend_within(query, key, value, options["scaling"]).transpose(1, 2), None


AttentionInterface.register(_ATTENTION, _vision_attention)
AttentionMaskInterface.register(_ATTENTION, sdpa_mask)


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


@dataclass(frozen=True)
class _Unread:
    """A tensor that is read when it is sliced, like those of safetensors."""

    tensors: TensorFiles
    name: str

    def __getitem__(self, part: Any) -> Tensor:
        return self.tensors[self.name][part]


def load_stock(
    architecture: Any, tensors: TensorFiles, config: Any, placement: Placement, others: tuple[str, ...] = ()
) -> Any:
    """A frozen model with exactly these tensors, apart from those under the prefixes `others`."""
    # Given a folder, transformers would map its files, and hold their pages beside every converted copy.
    unread = {name: _Unread(tensors, name) for name in tensors if not name.startswith(others)}
    with quietly():
        model, report = architecture.from_pretrained(
            None,
            config=config,
            state_dict=unread,
            dtype=placement.dtype,
            device_map=placement.device,
            attn_implementation=_ATTENTION,
            use_kernels=False,  # On a GPU it would otherwise download code from the hub, and run it.
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    misshapen = {name for name, *_ in report["mismatched_keys"]}
    refuse_faults(tensors.path, set(report["missing_keys"]), set(report["unexpected_keys"]), misshapen)
    adapt_linears(model, placement)
    return model.eval().requires_grad_(False)
