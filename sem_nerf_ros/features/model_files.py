"""Resolves the setting `feature_model` to checkpoint directories, and downloads them."""

from __future__ import annotations

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from sem_nerf_ros.core.config import DEFAULT_FEATURE_MODEL
from sem_nerf_ros.core.errors import InputError

MODEL_VARIABLE = "SEM_NERF_FEATURE_MODEL"
APPEARANCE_MODEL = "facebook/dinov2-small"
WEIGHTS_FILE = "model.safetensors"
TOKENIZER_FILE = "tokenizer.model"
# The subdirectories of a model directory, and the files that each needs.
REQUIRED_FILES = {"siglip": (WEIGHTS_FILE, TOKENIZER_FILE), "dinov2": (WEIGHTS_FILE,)}
FINGERPRINT_BYTES = 1 << 20  # read from each end of a checkpoint


class ModelUnavailableError(InputError):
    """The models cannot be used. The message names the cause and the remedy."""


@dataclass(frozen=True)
class ModelFiles:
    siglip_directory: Path
    dino_directory: Path

    def compute_fingerprint(self) -> str:
        """Return a hash that identifies the weights, whichever name or directory they came from."""
        digest = hashlib.sha256()
        for directory in (self.siglip_directory, self.dino_directory):
            path = directory / WEIGHTS_FILE
            with path.open("rb") as checkpoint:
                digest.update(checkpoint.read(FINGERPRINT_BYTES))
                checkpoint.seek(max(path.stat().st_size - FINGERPRINT_BYTES, 0))
                digest.update(checkpoint.read())
        return digest.hexdigest()[:16]


def resolve_feature_model(feature_model: str) -> str:
    """Return the model in use: MODEL_VARIABLE, if it is set, replaces the default one."""
    if feature_model == DEFAULT_FEATURE_MODEL:
        return os.environ.get(MODEL_VARIABLE) or feature_model
    return feature_model


def find_model_files(feature_model: str) -> ModelFiles:
    """Return the local files of a hub name or a directory, without using the network."""
    if _is_directory_path(feature_model):
        root = Path(feature_model).expanduser()
        for path in list_model_paths(root):
            if not path.is_file():
                raise ModelUnavailableError(
                    f"feature_model is {feature_model!r}, which has no {path.relative_to(root)}; "
                    "create such a directory with `sem-nerf download-models DIRECTORY`"
                )
        return ModelFiles(root / "siglip", root / "dinov2")
    return _resolve_hub_files(feature_model, local_files_only=True)


def download_model_files(feature_model: str) -> ModelFiles:
    """Return the files of `feature_model`. Missing ones are downloaded, with progress on stderr."""
    try:
        return find_model_files(feature_model)
    except ModelUnavailableError:
        if _is_directory_path(feature_model):
            raise
    return _resolve_hub_files(feature_model, local_files_only=False)


def list_model_paths(directory: Path) -> list[Path]:
    """Return the files that a model directory must have."""
    return [
        directory / subdirectory / name
        for subdirectory, names in REQUIRED_FILES.items()
        for name in names
    ]


def copy_model_files(files: ModelFiles, output_directory: Path) -> None:
    """Write a directory that `feature_model` accepts, for a robot without network access."""
    sources = {"siglip": files.siglip_directory, "dinov2": files.dino_directory}
    for path in list_model_paths(output_directory):
        path.parent.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_suffix(".partial")
        shutil.copyfile(sources[path.parent.name] / path.name, partial_path)
        partial_path.replace(path)


def _is_directory_path(feature_model: str) -> bool:
    """A hub name has the form `owner/name`. An existing directory takes precedence."""
    is_hub_name = feature_model.count("/") == 1 and not feature_model.startswith(("/", ".", "~"))
    return not is_hub_name or Path(feature_model).is_dir()


def _resolve_hub_files(feature_model: str, local_files_only: bool) -> ModelFiles:
    from huggingface_hub import hf_hub_download  # slow to import

    directories = []
    for repository, names in zip((feature_model, APPEARANCE_MODEL), REQUIRED_FILES.values()):
        try:
            paths = [
                hf_hub_download(repository, name, local_files_only=local_files_only)
                for name in names
            ]
        except Exception as error:  # the client raises OSError, ValueError and its HTTP library's
            reason = "it is not downloaded" if local_files_only else str(error).splitlines()[0]
            raise ModelUnavailableError(
                f"the model {repository} is unavailable ({reason}); run `sem-nerf download-models` "
                "with network access, or set feature_model to a model directory or to none"
            ) from error
        directories.append(Path(paths[0]).parent)
    return ModelFiles(*directories)
