"""A model made ready to learn: what is trained, in which precision, and across which ranks."""

import copy
import re
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor
from torch.nn.parallel import DistributedDataParallel

from geovlm.errors import InputError, unknown
from geovlm.model.assembly import Assembly
from geovlm.model.changes import LORA_A, LORA_B
from geovlm.model.network import OWN_PREFIXES, Network, Pack
from geovlm.runtime.frozen import thaw
from geovlm.runtime.linear import is_emulated
from geovlm.runtime.ranks import PATIENCE, Ranks
from geovlm.runtime.tensors import TensorFiles, require_match
from geovlm.training.optimizer import Optimizer
from geovlm.training.recipe import Recipe


class Objective(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, pack: Pack, keep: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss summed over the supervised tokens, and the likeliest token at each."""
        logits = self.network(pack, keep).float()
        loss = F.cross_entropy(logits, targets, reduction="sum")
        # A pass may have no geometry or no frames, but every rank must reduce the same gradients.
        optional = [self.network.fusion, self.network.tokens, self.network.adapters, self.network.connector]
        weights = (weight for module in optional if module is not None for weight in module.parameters())
        if torch.distributed.is_initialized() or pack.geometry is None:
            loss = loss + 0 * sum(weight.flatten()[0] for weight in weights if weight.requires_grad)
        return loss, logits.argmax(dim=1)


class Learner:
    """Takes over an assembly's network. The vision tower and the encoder stay outside, frozen and whole."""

    def __init__(self, assembly: Assembly, recipe: Recipe, ranks: Ranks, strategy: str) -> None:
        self.assembly, self.recipe, self.ranks = assembly, recipe, ranks
        self.network = network = assembly.network
        self._half = assembly.placement.dtype == torch.bfloat16
        thaw(network)
        self._choose_trained()
        if self._half if recipe.gradient_checkpointing is None else recipe.gradient_checkpointing:
            network.decoder.activation_checkpointing_enable({"use_reentrant": False})
        network.train()

        self._objective: nn.Module = Objective(network)
        if ranks.count > 1 and strategy == "fsdp":
            # torch never lets go of a mesh's group. Were that the default one, `Ranks` could not end its threads.
            group = torch.distributed.new_group(timeout=PATIENCE)
            assert isinstance(group, torch.distributed.ProcessGroup)  # Every rank is in it.
            mesh = DeviceMesh.from_group(group, ranks.device.type)
            precision = MixedPrecisionPolicy(assembly.placement.dtype, torch.float32, cast_forward_inputs=False)
            for module in (*network.float().decoder.layers, self._objective):
                fully_shard(module, mesh=mesh, mp_policy=precision)
        elif ranks.count > 1:
            self._objective = DistributedDataParallel(self._objective, gradient_as_bucket_view=True)
        self.trained = {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}
        self._optimizer = Optimizer(self.trained, recipe)

    def _choose_trained(self) -> None:
        network, recipe = self.network, self.recipe
        # Qwen's tower calls its connector, and must not find it sharded or in another dtype.
        network.connector = copy.deepcopy(network.connector).requires_grad_(recipe.train_connector)
        if recipe.train == "lora":
            self._add_lora()
        own = ("tokens.head",) if recipe.train == "trigger" else OWN_PREFIXES
        for name, parameter in network.named_parameters():
            if name.startswith(OWN_PREFIXES):
                parameter.data = self.assembly.stored[name].to(parameter.device, torch.float32, copy=True)
            if name.startswith(own) or (recipe.train == "full" and not name.startswith("connector.")):
                parameter.requires_grad_()
            if parameter.requires_grad:
                parameter.data = parameter.data.float()
        if not any(parameter.requires_grad for parameter in network.parameters()):
            raise InputError(f"there is nothing to train: this model has no {recipe.train}")

    def _add_lora(self) -> None:
        from peft import LoraConfig, inject_adapter_in_model  # Slow to import, and not every recipe needs it.

        layers, recipe = self.network.decoder.layers, self.recipe
        linear = {name.rpartition(".")[2] for name, module in layers.named_modules() if isinstance(module, nn.Linear)}
        if strays := set(recipe.lora_targets or [""]) - linear:
            raise unknown("LoRA target", min(strays), sorted(linear))
        config = LoraConfig(r=recipe.lora_rank, lora_alpha=recipe.lora_alpha, target_modules=list(recipe.lora_targets))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(recipe.seed)
            inject_adapter_in_model(config, layers)

    def precision(self) -> AbstractContextManager:
        mixed = self._half and not is_emulated(self.assembly.placement)
        return torch.autocast(self.ranks.device.type, torch.bfloat16, enabled=mixed)

    def forward(self, pack: Pack, keep: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        with self.precision():
            return self._objective(pack, keep, targets)

    def accumulating(self, last: bool) -> AbstractContextManager:
        """The context of one pass and its backward. DDP exchanges gradients only after a step's last."""
        deferred = isinstance(self._objective, DistributedDataParallel) and not last
        return self._objective.no_sync() if deferred else nullcontext()  # type: ignore[operator]

    def normalize(self, tokens: float) -> float:
        """Turn the summed gradients into those of the mean over all ranks' tokens. Returns their norm."""
        gradients = [parameter.grad for parameter in self.trained.values() if parameter.grad is not None]
        torch._foreach_mul_(gradients, self.ranks.count / tokens)  # The ranks' gradients were averaged.
        return float(
            _whole(nn.utils.clip_grad_norm_(self.trained.values(), self.recipe.max_gradient_norm or torch.inf))
        )

    def update(self, share_of_peak: float) -> None:
        self._optimizer.step(share_of_peak)

    def reshard(self) -> None:
        """FSDP keeps the outer weights gathered after a forward pass, until a backward pass or this."""
        if reshard := getattr(self._objective, "reshard", None):
            reshard()

    def gates(self) -> list[float]:
        alphas = self.trained.get("fusion.alphas")
        return [] if alphas is None else _whole(alphas.detach()).tanh().tolist()

    def state(self, moments: bool) -> dict[str, Tensor]:
        """The trained weights, and on request the optimiser's state. Every rank calls it; the first gets it."""
        state = {}
        for name, parameter in self.trained.items():
            held = {kind: self._optimizer.state(name)[kind] for kind in self._optimizer.kinds_of_state(name) if moments}
            for kind, tensor in (held | {"weight": parameter}).items():
                whole = _whole(tensor.detach())
                if self.ranks.is_first:
                    state[f"{kind}/{name}"] = whole.cpu()
        return state

    @torch.no_grad()
    def restore(self, state: TensorFiles, step: int) -> None:
        kinds = {name: ("weight", *self._optimizer.kinds_of_state(name)) for name in self.trained}
        needed = {f"{kind}/{name}": tuple(self.trained[name].shape) for name in kinds for kind in kinds[name]}
        require_match(state.shapes, needed, state.path)
        for name, parameter in self.trained.items():
            held = {kind: _like(parameter, state[f"{kind}/{name}"]) for kind in kinds[name]}
            parameter.copy_(held.pop("weight"))
            self._optimizer.state(name).update(held, step=torch.tensor(float(step), device=parameter.device))

    def model_tensors(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors: those that this run started from, with what it has learned."""
        tensors = dict(self.assembly.stored)
        for name in self.trained:
            learned = state[f"weight/{name}"]
            if lora := re.fullmatch(r"(.*)\.lora_([AB])\.default\.weight", name):
                # Two low-rank updates of one weight are one update, with their ranks side by side.
                key, axis = (lora[1] + LORA_A, 0) if lora[2] == "A" else (lora[1] + LORA_B, 1)
                learned = learned * (self.recipe.lora_alpha / self.recipe.lora_rank if axis else 1)
                tensors[key] = torch.cat([tensors[key], learned], axis) if key in tensors else learned
            else:
                tensors[name] = learned
                for merged in (LORA_A, LORA_B):
                    tensors.pop(name.removesuffix(".weight") + merged, None)
        return tensors


def _whole(tensor: Tensor) -> Tensor:
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def _like(parameter: Tensor, whole: Tensor) -> Tensor:
    if isinstance(parameter, DTensor):
        return distribute_tensor(whole, parameter.device_mesh, parameter.placements, src_data_rank=None)
    return whole.to(parameter.device)
