"""A run's checkpoints. Each is a whole model, plus what it takes to go on from there."""

import shutil
from pathlib import Path

from torch import Tensor

from geovlm.errors import InputError
from geovlm.files import PARTIAL_SUFFIX, new_folder, remove_partial
from geovlm.model import checkpoint
from geovlm.model.config import ModelConfig
from geovlm.model.network import OWN_PREFIXES
from geovlm.runtime.tensors import TensorFiles, save_tensors
from geovlm.training.learner import Learner

STATE_FILE = "training.safetensors"


class Checkpoints:
    def __init__(self, out: Path, learner: Learner, config: ModelConfig) -> None:
        self._out, self._folder = out, out / "checkpoints"
        self._learner, self._config = learner, config

    def saved(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"), key=_step)

    def restore(self) -> int:
        """Go back to the last checkpoint, and return its step. With none, 0."""
        self._learner.ranks.on_first(lambda: remove_partial(self._folder))
        if not (saved := self.saved()):
            return 0
        self._learner.restore(TensorFiles.open(saved[-1] / STATE_FILE), _step(saved[-1]))
        return _step(saved[-1])

    def save(self, step: int) -> None:
        state = self._learner.state(moments=True)

        def write() -> None:
            with new_folder(self._folder / f"step-{step:06}") as folder:
                self._write_model(folder, state)
                save_tensors(state, folder / STATE_FILE)
            # Older ones go only now, and lose their name first, so that a kill leaves none half deleted.
            for old in self.saved()[: -self._learner.recipe.keep_checkpoints]:
                shutil.rmtree(old.rename(old.with_name(f".{old.name}{PARTIAL_SUFFIX}")))

        self._learner.ranks.on_first(write)

    def finish(self) -> None:
        """Make the run's folder itself the trained model."""
        state = self._learner.state(moments=False)
        self._learner.ranks.on_first(lambda: self._write_model(self._out, state))

    def stopped(self, cause: str) -> InputError:
        kept = f"the last good checkpoint is {self.saved()[-1]}" if self.saved() else "there is no checkpoint yet"
        return InputError(f"{cause}; {kept}. Try lower rates")

    def _write_model(self, folder: Path, state: dict[str, Tensor]) -> None:
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise self.stopped("the weights are no longer finite")
        tensors = self._learner.model_tensors(state)
        changes = tuple(name for name in tensors if not name.startswith(OWN_PREFIXES))
        checkpoint.write(folder, self._config.replace(changes=changes), tensors)


def _step(folder: Path) -> int:
    return int(folder.name.removeprefix("step-"))
