"""Model folders, on disk or on the Hugging Face Hub."""

from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import metadata_load, snapshot_download
from huggingface_hub.errors import GatedRepoError, HFValidationError
from huggingface_hub.utils import tqdm
from yaml import YAMLError

from geovlm.errors import InputError, blame
from geovlm.files import PathLike
from geovlm.settings import Settings

_DESCRIPTIONS = ["*.json", "*.jinja", "*.txt", "README.md"]
_BUNDLED = Path(__file__).parents[1] / "bundled"
FOR_VIDEO, FOR_CAPTURES = "small-video", "small-rgbd"
_BUNDLED_NAMES = (FOR_VIDEO, FOR_CAPTURES, "dinov2-depth")


class Source(Settings):
    """Where weights come from: a hub id at a commit, an absolute local path, or the name of a bundled folder."""

    name: str
    revision: str | None = None
    license: str | None = None

    @classmethod
    def find(cls, name: PathLike) -> "Source":
        """Pin a local path, a bundled model, a hub id or `id@revision`. No weights are downloaded."""
        if str(name) and (path := Path(name).expanduser()).exists():
            source = cls(name=str(path.resolve()))
        elif name in _BUNDLED_NAMES:
            source = cls(name=str(name))
        else:
            repository, _, revision = str(name).partition("@")
            source = cls(name=repository, revision=_download(repository, revision or None, _DESCRIPTIONS).name)
        card = source.folder() / "README.md"
        with blame(card, OSError, ValueError, YAMLError):
            declared = (metadata_load(card) or {}) if card.is_file() else {}
        licence = declared.get("license_name") or declared.get("license")
        return source.replace(license=licence and str(licence))

    def folder(self, *weights: str) -> Path:
        """The local path, with the small files and those that match the patterns `weights`."""
        if self.revision is not None:
            return _pinned(self.name, self.revision, weights)
        if not (path := _BUNDLED / self.name if self.name in _BUNDLED_NAMES else Path(self.name)).exists():
            raise InputError(f"{path}: the base weights of this model are no longer there")
        return path


class _SlowOnly(tqdm):
    """A progress bar that stays hidden while the files turn out to be there already."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options | {"delay": 3})

    def display(self, *arguments: Any, **options: Any) -> bool:
        # The hub also redraws its bars directly, which the delay alone does not hold back.
        return self.format_dict["elapsed"] >= self.delay and super().display(*arguments, **options)


@cache
def _pinned(repository: str, commit: str, weights: tuple[str, ...]) -> Path:
    """A commit never changes, so the hub is asked about it once."""
    return _download(repository, commit, [*_DESCRIPTIONS, *weights])


def _download(repository: str, revision: str | None, patterns: list[str]) -> Path:
    try:
        return Path(
            snapshot_download(
                repository, revision=revision, allow_patterns=patterns, ignore_patterns="*/*", tqdm_class=_SlowOnly
            )
        )
    except GatedRepoError as error:
        raise InputError(f"{repository}: gated; accept its terms on the hub and run `hf auth login`") from error
    except HFValidationError as error:
        raise InputError(f"unknown model {repository!r}: no such folder, and not a hub id") from error
    except OSError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(
            f"unknown model {repository!r}: no such folder, and the hub did not give it ({cause})"
        ) from error
