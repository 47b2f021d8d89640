"""Weight files, read one tensor at a time and checked against what a module needs."""

import hashlib
import pickle
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from geovlm.errors import InputError, blame, some
from geovlm.files import read_json
from geovlm.runtime.devices import Placement
from geovlm.runtime.hub import Source
from geovlm.runtime.linear import adapt_linears

Shapes = Mapping[str, tuple[int, ...]]


class TensorFiles(Mapping[str, Tensor]):
    """Named tensors on disk. Their shapes are known without reading them."""

    def __init__(self, path: Path, shapes: Shapes, read: Callable[[str], Tensor]) -> None:
        self.path = path
        self.shapes = shapes
        self._read = read

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    @property
    def model_type(self) -> object:
        """As the config beside the tensors names it, if there is one."""
        return read_json(config).get("model_type") if (config := self.folder / "config.json").is_file() else None

    @classmethod
    def of(cls, source: Source) -> "TensorFiles":
        """The weights of a model: safetensors where it has them, or else `model.pt`."""
        path = source.folder("model*.safetensors")
        if path.is_file():
            return cls.open(path)
        if (index := path / "model.safetensors.index.json").is_file():
            return cls.open(*(path / shard for shard in sorted(set(read_json(index)["weight_map"].values()))))
        if (single := path / "model.safetensors").is_file():
            return cls.open(single)
        if (pickled := source.folder("model.pt") / "model.pt").is_file():
            return cls.open(pickled)
        raise InputError(f"{source.name}: no weights found (model.safetensors, its shards, or model.pt)")

    @classmethod
    def open(cls, *files: Path) -> "TensorFiles":
        shapes: dict[str, tuple[int, ...]] = {}
        readers: dict[str, Callable[[], Tensor]] = {}
        for file in files:
            for name, shape, read in _pickled(file) if file.suffix in (".pt", ".pth") else _safetensors(file):
                shapes[name], readers[name] = shape, read
        return cls(files[0] if len(files) == 1 else files[0].parent, shapes, lambda name: readers[name]())

    @cached_property
    def fingerprint(self) -> str:
        """Changes when the files do. Reading gigabytes to hash them would take longer than most runs."""
        files = sorted(file for file in self.folder.iterdir() if file.suffix in (".safetensors", ".pt", ".pth"))
        stamps = [(str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(repr(stamps).encode()).hexdigest()

    def under(self, prefix: str) -> "TensorFiles":
        """The tensors whose names start with `prefix`, without it."""
        return self.renamed(lambda name: name[len(prefix) :] if name.startswith(prefix) else None)

    def renamed(self, rename: Callable[[str], str | None]) -> "TensorFiles":
        """The tensors to which `rename` gives a name."""
        old_names = {new: old for old in self if (new := rename(old))}
        shapes = {new: self.shapes[old] for new, old in old_names.items()}
        return TensorFiles(self.path, shapes, lambda name: self._read(old_names[name]))

    def __getitem__(self, name: str) -> Tensor:
        return self._read(name)

    def __contains__(self, name: object) -> bool:
        return name in self.shapes

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)


def _safetensors(file: Path) -> Iterator[tuple[str, tuple[int, ...], Callable[[], Tensor]]]:
    with blame(f"{file}: unreadable weights", OSError, SafetensorError):
        # A memory map would keep the file's pages resident beside every converted copy.
        handle = safe_open(file, framework="pt", backend="pread")
    for name in handle.keys():  # noqa: SIM118
        yield name, tuple(handle.get_slice(name).get_shape()), partial(handle.get_tensor, name)


def _pickled(file: Path) -> Iterator[tuple[str, tuple[int, ...], Callable[[], Tensor]]]:
    try:
        tensors = torch.load(file, map_location="cpu", weights_only=True, mmap=True)
        yield from ((name, tuple(tensor.shape), tensor.clone) for name, tensor in tensors.items())
    except (pickle.UnpicklingError, RuntimeError, OSError, AttributeError) as error:
        raise InputError(f"{file}: damaged, or holds more than named tensors; code is never run") from error


def save_tensors(tensors: Mapping[str, Tensor], path: Path) -> None:
    path.touch()
    permissions = path.stat().st_mode
    with blame(f"cannot write {path.name}", SafetensorError):
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, path)
    # safetensors writes through a private temporary file, whose permissions would otherwise stay.
    path.chmod(permissions)


def shapes_of(module: nn.Module) -> Shapes:
    return {name: tuple(tensor.shape) for name, tensor in module.state_dict().items()}


def require_match(found: Shapes, needed: Shapes, origin: object) -> None:
    """Refuse weights with a tensor that is missing, unexpected or of the wrong shape."""
    misshapen = [name for name in needed if name in found and found[name] != needed[name]]
    refuse_faults(origin, needed.keys() - found.keys(), found.keys() - needed.keys(), set(misshapen))


def refuse_faults(origin: object, missing: set[str], unexpected: set[str], misshapen: set[str]) -> None:
    kinds = {"missing": missing, "unexpected": unexpected, "wrongly shaped": misshapen}
    if faults := [f"{kind} tensors: {some(names)}" for kind, names in kinds.items() if names]:
        raise InputError(f"{origin}: {'; '.join(faults)}")


def fill(module: nn.Module, tensors: Mapping[str, Tensor], placement: Placement) -> None:
    """Give a module that was built on the meta device its weights, in the dtypes that it declares."""
    state = {name: tensors[name].to(placement.device, empty.dtype) for name, empty in module.state_dict().items()}
    module.load_state_dict(state, assign=True)
    adapt_linears(module, placement)
