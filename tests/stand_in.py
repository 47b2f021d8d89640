"""A pytest plugin that adds a second device. It computes on the CPU, and refuses mixed devices as CUDA does.

It shows nothing about CUDA's kernels or speed. It changes torch for good, so it needs a process of its own.
"""

from collections import Counter

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

NAME = "standin"
_setup_privateuseone_for_python_backend(NAME)
torch.inference_mode = torch.no_grad  # Tensor subclasses cannot make views in inference mode.

aten = torch.ops.aten
calls = Counter()  # "wait" counts each time that the host needs a value from the device.
_TAKING_HOST_INDICES = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.masked_select, aten.equal}


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=f"{NAME}:0", **layout)
        tensor.held = held
        return tensor

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch.Tensor.data.__set__(self, other)
        self.held = other.held

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, arguments=(), options=None):
        options, kind = dict(options or {}), operation.overloadpacket
        checked = tree_leaves((arguments[0], arguments[2:]) if kind in _TAKING_HOST_INDICES else (arguments, options))
        if kind is not aten.copy_ and any(torch.is_tensor(one) and one.is_cpu and one.dim() for one in checked):
            raise RuntimeError(f"{operation}: expected all tensors to be on the same device")
        to_host = options.pop("device", None) == torch.device("cpu")
        calls.update({str(kind): 1, "wait": to_host or kind in _WAITING})
        held, held_options = tree_map_only(cls, lambda one: one.held, (arguments, options))
        result = operation(*held, **held_options)
        if operation._schema.is_mutable and operation._schema.returns:
            return options.get("out", arguments[0])
        return result if to_host else tree_map_only(torch.Tensor, cls, result)


def _made_here(factory):
    return lambda *arguments, **options: Elsewhere(factory(*arguments, **options | {"device": "cpu"}))


def _copy(source, target, non_blocking=False):
    target.held.copy_(source)
    return target


_kernels = torch.library.Library("aten", "IMPL", "PrivateUse1")
_kernels.impl("_copy_from", _copy)
for _factory in (aten.empty.memory_format, aten.empty_strided.default, aten.arange.default, aten.arange.start_step):
    _kernels.impl(_factory, _made_here(_factory))


def _in_half(operation):
    def run(*arguments, **options):
        with torch.autocast(NAME, enabled=False):
            half = tree_map_only(
                torch.Tensor, lambda one: one.bfloat16() if one.is_floating_point() else one, (arguments, options)
            )
            return operation(*half[0], **half[1])

    return run


getattr(torch, NAME).get_amp_supported_dtype = lambda: [torch.bfloat16]
_autocast, _rest = (torch.library.Library(space, "IMPL", "AutocastPrivateUse1") for space in ("aten", "_"))
_rest.fallback(torch.library.fallthrough_kernel)
for _operation in (aten.linear.default, aten.matmul.default, aten.scaled_dot_product_attention.default):
    _autocast.impl(_operation, _in_half(_operation))


def pytest_configure():
    from geovlm.runtime import devices

    devices.choose_device = torch.device
    from geovlm.backbones import branches
    from geovlm.inference import guessing

    for table in (devices._CHUNK_PATCHES, branches._BLOCK_COST, guessing._CHEAP_TOKENS):
        table[NAME] = table["cuda"]
